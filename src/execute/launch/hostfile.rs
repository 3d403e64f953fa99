//! MPI hostfiles, in the forms of Open MPI (`gpu01 slots=8`) and MPICH (`gpu01:8`).
//!
//! Every word of a line is accounted for, so that no host is lost in text that was passed over.

use crate::model::hostlist::{self, MAX_HOSTS};
use crate::model::names::clip;

const ONE_A_LINE: &str = "write one host a line, as `gpu01`, `gpu01 slots=8` or `gpu01:8`";

/// Each host once. Slots are ignored: one agent serves a whole node.
pub fn parse(name: &str, text: &str) -> Result<Vec<String>, String> {
    let mut hosts = Vec::new();
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        hosts.extend(hosts_of_line(line).map_err(|why| format!("{name}:{number}: {why}"))?);
        if hosts.len() > 16 * MAX_HOSTS {
            break;
        }
    }
    let listed = hosts.len();
    match hostlist::distinct(hosts) {
        hosts if hosts.is_empty() => Err(format!("{name} names no host")),
        hosts if hosts.len() > MAX_HOSTS || listed > 16 * MAX_HOSTS => {
            Err(format!("{name} is over the limit of {MAX_HOSTS} hosts"))
        }
        hosts => Ok(hosts),
    }
}

fn hosts_of_line(line: &str) -> Result<Vec<String>, String> {
    let line = line.split('#').next().unwrap_or("");
    // Open MPI allows `slots = 8`.
    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut words = line.split_whitespace();
    let Some(list) = words.next() else { return Ok(Vec::new()) };
    if list.contains('=') {
        return Err("the line has settings and no host".into());
    }
    if let Some(word) = words.find(|word| !is_setting(word)) {
        return Err(format!(
            "`{}` is no setting of the host before it; {ONE_A_LINE}",
            clip(word, 80)
        ));
    }
    let names: Result<Vec<&str>, String> = hostlist::items(list).map(without_slots).collect();
    hostlist::expand(&names?.join(","))
}

/// Whether `word` is `name=value`, with nothing in the value that could be a further host.
fn is_setting(word: &str) -> bool {
    let Some((name, value)) = word.split_once('=') else { return false };
    let is_name = |c: char| c.is_ascii_alphabetic() || "_-".contains(c);
    let counts_slots = name.contains("slots") || ["cpu", "cpus", "count"].contains(&name);
    // MPICH's `binding=user:0,1` has commas, but only numbers follow them.
    let lists_names = value.split([',', ';']).skip(1).any(|more| !is_count(more));
    name.chars().all(is_name) && !lists_names && (is_count(value) || !counts_slots)
}

fn is_count(text: &str) -> bool {
    text.parse::<u32>().is_ok()
}

/// The host of `gpu01`, `gpu01:8`, or MVAPICH's `gpu01:8:mlx5_0`.
fn without_slots(item: &str) -> Result<&str, String> {
    hostlist::refuse_ipv6(item)?;
    let is_adapter = |word: &str| ["mlx", "hca"].iter().any(|kind| word.starts_with(kind));
    match item.split(':').collect::<Vec<_>>()[..] {
        ["", ..] => Err(format!("`{}` names no host", clip(item, 80))),
        [host] => Ok(host),
        [host, last] if is_count(last) || is_adapter(last) => Ok(host),
        [host, slots, adapter] if is_count(slots) && is_adapter(adapter) => Ok(host),
        _ => Err(format!("`{}` is not HOST:SLOTS; {ONE_A_LINE}", clip(item, 80))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn reads_both_forms_as_people_save_them() {
        let text = "# rack 1\r\na slots=8 max_slots=8\r\n\r\n  b:4 ifhn=x # spare\r\na\r\nc[1-2]\tslots = 2";
        assert_eq!(parse("f", text).unwrap(), ["a", "b", "c1", "c2"]);
    }

    #[test]
    fn errors_name_the_line() {
        assert!(parse("f", "a\nb 8\n").unwrap_err().starts_with("f:2: `8` is no setting"));
        assert!(parse("f", "slots=8").unwrap_err().starts_with("f:1:"));
        assert_eq!(parse("f", "# none\n").unwrap_err(), "f names no host");
    }

    #[test]
    fn a_line_gives_every_host_or_is_refused() {
        assert_eq!(parse("f", "a:8,b[1,3]:8,c slots=2").unwrap(), ["a", "b1", "b3", "c"]);
        assert_eq!(parse("f", "a:2:mlx5_0\nb:2 binding=user:0,1").unwrap(), ["a", "b"]);
        for line in [
            "a slots=8 b slots=8",
            "a slots=8,b slots=8",
            "a slots=8b slots=8",
            "a slots= b",
            "a ifhn=x;b",
            "a:8b:8",
            "a:8:b:8",
            "a:b",
            ":8",
            "rank 0=a slot=1",
            "fd00::1",
            "[fd00::1]:8",
        ] {
            assert!(parse("f", line).unwrap_err().starts_with("f:1: "), "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn no_way_of_joining_two_hosts_loses_one(
            slots in prop::sample::select(&["", ":8", " slots=8", " slots = 8 max_slots=8"][..]),
            gap in "[ ,;:\t\n\r]{1,2}",
        ) {
            if let Ok(hosts) = parse("f", &format!("gpu1{slots}{gap}gpu2{slots}")) {
                prop_assert_eq!(hosts, ["gpu1", "gpu2"]);
            }
        }

        #[test]
        fn any_text_gives_hosts_or_an_error(text in r"[a1\[\]:=#\n é-]{0,20}") {
            prop_assert!(parse("f", &text).map_or_else(|why| why.starts_with('f'), |hosts| !hosts.is_empty()));
        }
    }
}
