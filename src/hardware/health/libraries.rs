//! Which copy of a library the loader would take, and where the others are.
//!
//! Nothing is loaded: NCCL alone is hundreds of megabytes, and a wrong copy can crash.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::read;
use crate::catalog::CollectiveLibrary;
use crate::model::{Bytes, Copies, Env, LibraryFile, version_parts};

/// A library's file names, and the variables, such as NCCL_HOME, that point to its intended
/// installation.
struct KnownLibrary {
    name: &'static str,
    files: &'static [&'static str],
    homes: &'static [&'static str],
}

const MPI_HOMES: &[&str] = &["MPI_HOME", "MPI_ROOT", "OPAL_PREFIX"];

const LIBRARIES: [KnownLibrary; 10] = [
    KnownLibrary { name: "cuda", files: &["libcuda.so.1"], homes: &[] },
    KnownLibrary { name: "nvml", files: &["libnvidia-ml.so.1"], homes: &[] },
    KnownLibrary {
        name: CollectiveLibrary::Nccl.name(),
        files: &["libnccl.so.2"],
        homes: &["NCCL_HOME", "NCCL_ROOT", "NCCL_DIR"],
    },
    KnownLibrary { name: "nccl-net", files: &["libnccl-net.so"], homes: &[] },
    KnownLibrary { name: "nccl-tuner", files: &["libnccl-tuner.so"], homes: &[] },
    KnownLibrary { name: "openmpi", files: &["libmpi.so.40"], homes: MPI_HOMES },
    KnownLibrary { name: "mpich", files: &["libmpi.so.12", "libmpich.so.12"], homes: MPI_HOMES },
    KnownLibrary { name: "verbs", files: &["libibverbs.so.1"], homes: &[] },
    KnownLibrary { name: "ucx", files: &["libucp.so.0"], homes: &[] },
    KnownLibrary { name: "libfabric", files: &["libfabric.so.1"], homes: &[] },
];

/// Each library of which there is a copy.
pub fn find(env: &Env) -> Vec<Copies> {
    let cache = std::fs::read("/etc/ld.so.cache").unwrap_or_default();
    let cached = cached_libraries(&cache).unwrap_or_default();
    let all = LIBRARIES.iter().map(|library| copies(library, env, &cached));
    all.filter(|copies| copies.chosen.is_some() || !copies.others.is_empty()).collect()
}

fn copies(library: &KnownLibrary, env: &Env, cached: &[(&str, &str)]) -> Copies {
    let searched = search_order(library, env, cached).into_iter().map(|place| (place, true));
    let mut files: Vec<LibraryFile> = Vec::new();
    for ((path, found_by), on_the_path) in
        searched.chain(intended_copies(library, env).into_iter().map(|place| (place, false)))
    {
        let Some(file) = describe(&path, found_by, on_the_path) else { continue };
        match files.iter().position(|known| known.path == file.path) {
            None => files.push(file),
            // The intended copy is on the loader's path, but another comes first.
            Some(at @ 1..) if !on_the_path => files[at] = file,
            Some(_) => {}
        }
    }
    let chosen = files.first().is_some_and(|file| file.on_the_path).then(|| files.remove(0));
    Copies { name: library.name.into(), chosen, others: files }
}

fn value<'a>(env: &'a Env, name: &str) -> &'a str {
    env.get(name).map_or("", String::as_str)
}

/// The files that would be tried, in order, each with what names it.
fn search_order(
    library: &KnownLibrary,
    env: &Env,
    cached: &[(&str, &str)],
) -> Vec<(PathBuf, &'static str)> {
    let mut order = Vec::new();
    let mut names: Vec<String> = library.files.iter().map(|name| name.to_string()).collect();
    let (variable, plugin_prefix) = match library.name {
        name if name == CollectiveLibrary::Nccl.name() => ("BENCHPLAN_NCCL_LIBRARY", ""),
        "nccl-net" => ("NCCL_NET_PLUGIN", "libnccl-net-"),
        "nccl-tuner" => ("NCCL_TUNER_PLUGIN", "libnccl-tuner-"),
        _ => ("", ""),
    };
    match value(env, variable) {
        "" => {}
        path if path.contains('/') => order.push((path.into(), variable)),
        name => names = vec![name.into(), format!("{plugin_prefix}{name}.so")],
    }
    let is_this_library = |path: &&str| {
        let stem = |name: &str| name.split(".so").next().map(str::to_owned);
        names.iter().any(|name| stem(name) == path.rsplit('/').next().and_then(stem))
    };
    let preloaded = value(env, "LD_PRELOAD").split([':', ' ']).filter(is_this_library);
    order.extend(preloaded.map(|path| (path.into(), "LD_PRELOAD")));
    let within = |folder: &str, by: &'static str| {
        names.iter().map(|name| (Path::new(folder).join(name), by)).collect::<Vec<_>>()
    };
    let folders = value(env, "LD_LIBRARY_PATH");
    // An empty entry is the working folder.
    for folder in folders.split([':', ';']).filter(|_| !folders.is_empty()) {
        order.extend(within(folder, "LD_LIBRARY_PATH"));
    }
    let listed = cached.iter().filter(|(name, _)| names.iter().any(|own| own == name));
    order.extend(listed.map(|(_, path)| (path.into(), "ld.so.cache")));
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    for folder in [&multiarch, "/usr/lib64", "/usr/lib"] {
        order.extend(within(folder, "system"));
    }
    order
}

/// The copies that a setting points to, whether or not the loader looks there.
fn intended_copies(library: &KnownLibrary, env: &Env) -> Vec<(PathBuf, &'static str)> {
    let set = library.homes.iter().filter(|name| !value(env, name).is_empty());
    let mut homes: Vec<(PathBuf, &str)> =
        set.map(|name| (value(env, name).into(), *name)).collect();
    if library.homes == MPI_HOMES {
        let mut launchers =
            value(env, "PATH").split(':').map(|folder| Path::new(folder).join("mpirun"));
        let launcher = launchers.find_map(|path| path.canonicalize().ok());
        homes.extend(launcher.and_then(|path| Some((path.parent()?.parent()?.into(), "mpirun"))));
    }
    let mut paths = Vec::new();
    for (home, by) in homes {
        for folder in ["lib", "lib64", "build/lib", ""] {
            paths.extend(library.files.iter().map(|name| (home.join(folder).join(name), by)));
        }
    }
    paths
}

/// `None` for what the loader would pass over: no file, or one for 32-bit programs.
fn describe(path: &Path, found_by: &str, on_the_path: bool) -> Option<LibraryFile> {
    let path = path.canonicalize().ok().filter(|path| path.is_file())?;
    let (mut file, mut magic) = (std::fs::File::open(&path).ok()?, [0; 5]);
    if file.read_exact(&mut magic).is_ok() && magic == *b"\x7fELF\x01" {
        return None;
    }
    let name = path.file_name()?.to_string_lossy();
    let in_name = name.split_once(".so.").map(|(_, version)| version.to_owned());
    let in_name =
        in_name.filter(|version| version_parts(version).is_some_and(|parts| parts.len() > 1));
    Some(LibraryFile {
        version: in_name.or_else(|| name.starts_with("libnccl.so").then(|| nccl_header(&path))?),
        size: Bytes(file.metadata().ok()?.len()),
        path: path.display().to_string(),
        found_by: found_by.into(),
        on_the_path,
    })
}

/// Python's wheels have no version in the file's name, and a header beside it.
fn nccl_header(library: &Path) -> Option<String> {
    let header = read(library.parent()?.parent()?.join("include/nccl.h"))?;
    let part = |name: &str| {
        let (_, rest) = header.split_once(&format!("#define NCCL_{name} "))?;
        rest.split_whitespace().next()?.parse::<u32>().ok()
    };
    Some(format!("{}.{}.{}", part("MAJOR")?, part("MINOR")?, part("PATCH")?))
}

/// Each name and path in glibc's cache, in the order that the loader tries them.
fn cached_libraries(file: &[u8]) -> Option<Vec<(&str, &str)>> {
    const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
    const HEADER: usize = 48;
    const ENTRY: usize = 24;
    // Before glibc 2.32, a table in an older format comes first.
    let cache = &file[file.windows(MAGIC.len()).position(|bytes| bytes == MAGIC)?..];
    let number = |at: usize| Some(u32::from_ne_bytes(*cache.get(at..)?.first_chunk()?) as usize);
    let text = |at: usize| {
        std::ffi::CStr::from_bytes_until_nul(cache.get(number(at)?..)?).ok()?.to_str().ok()
    };
    let entry = |at: usize| Some((text(HEADER + at * ENTRY + 4)?, text(HEADER + at * ENTRY + 8)?));
    Some((0..number(MAGIC.len())?).map_while(entry).collect())
}

#[cfg(test)]
mod tests {
    use super::super::write;
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_systems_cache_names_the_c_library_that_this_process_has() {
        let cache = std::fs::read("/etc/ld.so.cache").unwrap();
        let maps = read("/proc/self/maps").unwrap();
        let is_loaded =
            |path: &str| maps.contains(Path::new(path).canonicalize().unwrap().to_str().unwrap());
        let cached = cached_libraries(&cache).unwrap();
        assert!(cached.iter().any(|(name, path)| *name == "libc.so.6" && is_loaded(path)));
    }

    #[test]
    fn the_first_copy_on_the_path_wins_and_a_home_is_not_on_it() {
        let folder = tempfile::tempdir().unwrap();
        let (root, at) =
            (folder.path(), |name: &str| folder.path().join(name).display().to_string());
        write(root, "i386/libnccl.so.2", b"\x7fELF\x01");
        write(root, "old/libnccl.so.2.18.1", "");
        std::os::unix::fs::symlink("libnccl.so.2.18.1", at("old/libnccl.so.2")).unwrap();
        write(root, "wheel/lib/libnccl.so.2", "");
        write(
            root,
            "wheel/include/nccl.h",
            "#define NCCL_MAJOR 2\n#define NCCL_MINOR 28\n#define NCCL_PATCH 3\n",
        );
        let env = [("LD_LIBRARY_PATH", at("i386") + ":" + &at("old")), ("NCCL_HOME", at("wheel"))];
        let found =
            copies(&LIBRARIES[2], &env.map(|(name, value)| (name.into(), value)).into(), &[]);
        let intended_copies = found.others.last().unwrap();
        assert_eq!(found.chosen.unwrap().build(), "2.18.1");
        assert_eq!(
            (&*intended_copies.build(), &*intended_copies.found_by, intended_copies.on_the_path),
            ("2.28.3", "NCCL_HOME", false)
        );
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn a_damaged_cache_gives_no_more_than_it_holds(rest in prop::collection::vec(prop::sample::select(vec![0u8, 0, 0, 1, 60, 255]), 0..200)) {
            let cache = [b"glibc-ld.so.cache1.1".as_slice(), &rest].concat();
            prop_assert!(cached_libraries(&cache).unwrap_or_default().len() <= cache.len() / 24);
        }
    }
}
