//! MPI hostfiles, in the forms of Open MPI (`gpu01 slots=8`) and MPICH (`gpu01:8`).

use crate::model::hostlist::{self, MAX_HOSTS};

/// Each host once. Slots are ignored: one agent serves a whole node.
pub fn parse(name: &str, text: &str) -> Result<Vec<String>, String> {
    let mut hosts = Vec::new();
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let line = line.split('#').next().unwrap_or("");
        // What stands before the first setting, less that setting's name.
        let names = line.split_once('=').map_or(line, |(before, _)| {
            before.trim_end().trim_end_matches(|c: char| !c.is_whitespace())
        });
        let names: Vec<&str> =
            names.split_whitespace().filter_map(|word| word.split(':').next()).collect();
        let wrong = |why: &str| format!("{name}:{number}: {why}");
        match names[..] {
            [] if line.trim().is_empty() => {}
            [] => return Err(wrong("the line has settings and no host")),
            [list] => hosts.extend(hostlist::expand(list).map_err(|why| wrong(&why))?),
            _ => {
                return Err(wrong(
                    "write one host a line, as `gpu01`, `gpu01 slots=8` or `gpu01:8`",
                ));
            }
        }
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
        assert!(parse("f", "a\nb 8\n").unwrap_err().starts_with("f:2: write one host a line"));
        assert!(parse("f", "slots=8").unwrap_err().starts_with("f:1:"));
        assert_eq!(parse("f", "# none\n").unwrap_err(), "f names no host");
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn any_text_gives_hosts_or_an_error(text in r"[a1\[\]:=#\n é-]{0,20}") {
            prop_assert!(parse("f", &text).map_or_else(|why| why.starts_with('f'), |hosts| !hosts.is_empty()));
        }
    }
}
