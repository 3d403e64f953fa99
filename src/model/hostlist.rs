//! Lists of hosts as Slurm writes them: `gpu[01-04,09],login1`.

use std::collections::HashSet;

use super::names::clip;

pub const MAX_HOSTS: usize = 65_536;
/// The longest name that DNS allows, and room for `user@`.
const MAX_NAME_LENGTH: usize = 300;

/// Each host once, in the order written. Commas and white space both separate.
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let mut hosts = Vec::new();
    for item in items(list) {
        refuse_ipv6(item)?;
        let names = expand_item(item, MAX_HOSTS - hosts.len());
        hosts.extend(names.map_err(|why| format!("`{}`: {why}", clip(item, 80)))?);
    }
    Ok(distinct(hosts))
}

/// The parts of a list between the commas and spaces that are outside brackets.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_gap = move |c: char| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        depth == 0 && (c == ',' || c.is_whitespace())
    };
    list.split(is_gap).filter(|item| !item.is_empty())
}

/// Launchers read a colon as the start of a count of slots.
pub fn refuse_ipv6(item: &str) -> Result<(), String> {
    let is_address = |part: &str| part.parse::<std::net::Ipv6Addr>().is_ok();
    if item.split(['[', ']', '%', '@']).any(is_address) {
        return Err(format!(
            "`{}` is an IPv6 address; give the host a name, in DNS, /etc/hosts or ~/.ssh/config",
            clip(item, 80)
        ));
    }
    Ok(())
}

pub fn distinct(mut hosts: Vec<String>) -> Vec<String> {
    let mut seen = HashSet::new();
    hosts.retain(|host| seen.insert(host.clone()));
    hosts
}

fn expand_item(item: &str, max_hosts: usize) -> Result<Vec<String>, String> {
    // Names become arguments of ssh and mpirun, so none may read as an option or as shell.
    if !item.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[') {
        return Err("a host's name begins with a letter or a digit".into());
    }
    let (mut names, mut rest) = (vec![String::new()], item);
    while !rest.is_empty() {
        let (plain, after) = rest.split_once('[').unwrap_or((rest, ""));
        if let Some(c) = plain.chars().find(|c| !c.is_ascii_alphanumeric() && !"._-@".contains(*c))
        {
            return Err(format!("a host's name cannot hold `{}`", c.escape_debug()));
        }
        let mut endings = vec![String::new()];
        if plain.len() < rest.len() {
            let (ranges, after) = after.split_once(']').ok_or("the `[` is never closed")?;
            (endings, rest) = (numbers(ranges)?, after);
        } else {
            rest = "";
        }
        if names.len() * endings.len() > max_hosts {
            return Err(too_many());
        }
        if names[0].len() + plain.len() > MAX_NAME_LENGTH {
            return Err(format!("a host's name has at most {MAX_NAME_LENGTH} characters"));
        }
        let longer = |name: &String| {
            endings.iter().map(|end| format!("{name}{plain}{end}")).collect::<Vec<_>>()
        };
        names = names.iter().flat_map(longer).collect();
    }
    Ok(names)
}

fn too_many() -> String {
    format!("that is over the limit of {MAX_HOSTS} hosts")
}

/// `08-10,15`, each number as wide as its range's first.
fn numbers(ranges: &str) -> Result<Vec<String>, String> {
    let mut all = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len();
        match (first.parse::<u32>(), last.parse::<u32>()) {
            (Ok(first), Ok(last)) if first <= last && width <= 10 => {
                if all.len() + (last - first) as usize >= MAX_HOSTS {
                    return Err(too_many());
                }
                all.extend((first..=last).map(|number| format!("{number:0width$}")));
            }
            _ => return Err(format!("`{}` is not a rising range like 01-64", clip(range, 40))),
        }
    }
    Ok(all)
}

/// `gpu01` as `gpu` and `01`.
fn split_number(host: &str) -> (&str, &str) {
    host.split_at(host.trim_end_matches(|c: char| c.is_ascii_digit()).len())
}

/// Sorts `gpu9` before `gpu10`.
pub fn natural_order(host: &str) -> (String, usize, String) {
    let (stem, digits) = split_number(host);
    (stem.into(), digits.len(), digits.into())
}

/// The short form of `hosts`, which `expand` reads back in the same order.
pub fn compress(hosts: &[String]) -> String {
    let numbered = |host: &String| {
        let digits = split_number(host).1;
        digits
            .parse::<u32>()
            .ok()
            .filter(|_| digits.len() < 10)
            .map(|number| (number, digits.len()))
    };
    let share_a_prefix = |a: &String, b: &String| {
        split_number(a).0 == split_number(b).0 && numbered(a).and(numbered(b)).is_some()
    };
    let follows = |a: &String, b: &String| {
        numbered(a)
            .is_some_and(|(number, width)| format!("{:0width$}", number + 1) == split_number(b).1)
    };
    let range = |run: &[String]| match run {
        [first, .., last] => format!("{}-{}", split_number(first).1, split_number(last).1),
        _ => split_number(&run[0]).1.to_owned(),
    };
    let item = |with_one_prefix: &[String]| match with_one_prefix {
        [only] => only.clone(),
        _ => {
            let ranges: Vec<String> = with_one_prefix.chunk_by(follows).map(range).collect();
            format!("{}[{}]", split_number(&with_one_prefix[0]).0, ranges.join(","))
        }
    };
    hosts.chunk_by(share_a_prefix).map(item).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn reads_slurms_lists() {
        assert_eq!(
            expand("gpu[08-10, 15],a b,a").unwrap(),
            ["gpu08", "gpu09", "gpu10", "gpu15", "a", "b"]
        );
        assert_eq!(expand("r[1-2]n[9-10].x").unwrap(), ["r1n9.x", "r1n10.x", "r2n9.x", "r2n10.x"]);
        assert_eq!(compress(&expand("n9,n10,n12,m").unwrap()), "n[9-10,12],m");
    }

    #[test]
    fn refuses_what_is_no_list_of_names() {
        for (list, cause) in [
            ("gpu[1-4", "never closed"),
            ("gpu[4-1]", "rising range"),
            ("-oProxyCommand=x", "begins with"),
            ("a,fd00::1", "IPv6"),
            ("a;b", "cannot hold `;`"),
            ("a[0-4000000000]", "limit"),
            ("a[1-999]b[1-999]", "limit"),
        ] {
            assert!(expand(list).unwrap_err().contains(cause), "{list}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn a_short_form_reads_back(hosts in prop::collection::vec("[ab]0?[0-9]{0,2}", 0..30)) {
            let hosts = distinct(hosts);
            prop_assert_eq!(expand(&compress(&hosts)), Ok(hosts));
        }

        #[test]
        fn no_text_panics(list in r"[a1\[\],\- é]{0,12}") {
            prop_assert!(expand(&list).iter().flatten().all(|host| !host.is_empty()));
        }
    }
}
