//! `host_groups`: the hosts that share a switch, by hand or from Slurm's topology.conf.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::rc::Rc;

use regex::Regex;

use super::problem::Problem;
use super::scope::Scope;
use super::setting::Setting;
use super::source::{Origin, Source, Span};
use crate::model::{Inventory, Params, Text, Value, hostlist, names};

const SLURM_KEYS: [&str; 6] =
    ["SwitchName", "BlockName", "Nodes", "Switches", "LinkSpeed", "BlockSizes"];
/// The most hosts that all the groups may list between them.
const MAX_LISTED: usize = 16 * hostlist::MAX_HOSTS;

/// Each host's group.
#[derive(Default)]
pub struct HostGroups {
    of_host: HashMap<String, Text>,
    listed: usize,
}

impl HostGroups {
    pub fn read(setting: &Setting, scope: &Scope) -> Result<Self, Problem> {
        setting.check_names(&scope.names().collect::<Vec<_>>())?;
        let problem = |why: String| setting.span.problem(why);
        match setting.fixed(&|name| scope.get(name), |value| Ok(value.clone()))? {
            Value::Map(groups) => Self::from_map(&groups).map_err(problem),
            // An empty path means no groups, so that a variable can stay empty until `--set` fills
            // it.
            Value::Text(path) if path.is_empty() => Ok(Self::default()),
            Value::Text(path) => {
                let origin = match &setting.span.source.origin {
                    Origin::BuiltIn(_) => Origin::Disk((*path).into()),
                    own => own.join(&path),
                };
                Self::from_slurm(&origin.read().map_err(problem)?)
            }
            _ => Err(problem(
                "expected a map like { leaf1: \"gpu[01-16]\" }, or the path of a topology.conf"
                    .into(),
            )),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.of_host.is_empty()
    }

    /// Adds the hosts of `list` to `group`. A host that is already in another group stays there,
    /// and the first such host is returned.
    fn add(&mut self, group: &Text, list: &str) -> Result<Option<String>, String> {
        let (hosts, mut duplicate) = (hostlist::expand(list)?, None);
        self.listed += hosts.len();
        if self.listed > MAX_LISTED {
            return Err(format!("the groups may list at most {MAX_LISTED} hosts"));
        }
        for host in hosts {
            if self.of_host.entry(host.clone()).or_insert_with(|| group.clone()) != group {
                duplicate.get_or_insert(host);
            }
        }
        Ok(duplicate)
    }

    fn from_map(groups: &Params) -> Result<Self, String> {
        let mut all = Self::default();
        for (group, lists) in groups.iter() {
            for list in lists.items() {
                let added = list.scalar().and_then(|list| all.add(group, &list));
                if let Some(host) = added.map_err(|why| format!("host group `{group}`: {why}"))? {
                    let first = &all.of_host[&host];
                    return Err(format!("{host} is in both `{first}` and `{group}`"));
                }
            }
        }
        Ok(all)
    }

    /// The leaf switches, or the blocks. A node with several rails may be under a leaf for each,
    /// and then belongs to the first.
    fn from_slurm(source: &Rc<Source>) -> Result<Self, Problem> {
        // A comment, a continued line, a setting, or else the end of a line or a stray word.
        let token =
            r#"(?R)#.*|\\[ \t]*\r?\n|(\w+)[ \t]*=[ \t]*(?:"(.*?)"|([^\s#\\]+))|([\r\n]|[^\s#]+)"#;
        let token = Regex::new(token).map_err(|error| error.to_string())?;
        let (mut all, mut group) = (Self::default(), None::<Text>);
        for found in token.captures_iter(&source.text) {
            let problem = |why: String| Span::new(source, found.get_match().range()).problem(why);
            let value = found.get(2).or(found.get(3)).map_or("", |value| value.as_str());
            match found.get(4).map(|other| other.as_str()) {
                Some("\n" | "\r") => group = None,
                Some(_) => return Err(problem("expected a setting like Nodes=gpu[01-16]".into())),
                None => {}
            }
            let Some(key) = found.get(1).map(|key| key.as_str()) else { continue };
            match (SLURM_KEYS.into_iter().find(|own| own.eq_ignore_ascii_case(key)), &group) {
                (Some("SwitchName" | "BlockName"), _) => group = Some(value.into()),
                (Some("Nodes"), Some(group)) => drop(all.add(group, value).map_err(problem)?),
                (Some("Nodes"), None) => {
                    return Err(problem(
                        "this line needs a SwitchName or a BlockName first".into(),
                    ));
                }
                (Some(_), _) => {}
                (None, _) => return Err(problem(names::unknown("key", key, SLURM_KEYS))),
            }
        }
        match all.is_empty() {
            true => Err(format!("{} lists no Nodes", source.origin.name()).into()),
            false => Ok(all),
        }
    }

    /// The nodes of each group that has any. A name matches with or without its user and domain.
    pub fn among(&self, inventory: &Inventory) -> BTreeMap<String, Vec<u32>> {
        let mut by_short_name: HashMap<&str, Option<&Text>> = HashMap::new();
        for (host, group) in &self.of_host {
            let known = by_short_name.entry(short_name(host)).or_insert(Some(group));
            // A short name that is in two groups matches neither.
            if *known != Some(group) {
                *known = None;
            }
        }
        let mut groups: BTreeMap<String, Vec<u32>> = BTreeMap::new();
        for (index, node) in (0..).zip(&inventory.nodes) {
            let without_domain = || *by_short_name.get(short_name(&node.host))?;
            if let Some(group) = self.of_host.get(&node.host).or_else(without_domain) {
                groups.entry(group.to_string()).or_default().push(index);
            }
        }
        groups
    }
}

fn short_name(host: &str) -> &str {
    let host = host.rsplit_once('@').map_or(host, |(_, name)| name);
    let is_address = host.parse::<IpAddr>().is_ok();
    host.split_once('.').filter(|_| !is_address).map_or(host, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slurm(text: &str) -> Result<BTreeMap<String, Vec<u32>>, String> {
        let source = Source { origin: Origin::Disk("topology.conf".into()), text: text.into() };
        let mut inventory = Inventory::sample(5, 0);
        inventory.nodes[1].host = "me@node1.example".into();
        let groups = HostGroups::from_slurm(&Rc::new(source)).map_err(|why| why.to_string())?;
        Ok(groups.among(&inventory))
    }

    #[test]
    fn a_topology_gives_its_leaves_however_it_is_typed() {
        let expected = BTreeMap::from([("a".into(), vec![0, 1]), ("b".into(), vec![2, 3])]);
        for text in [
            "SwitchName=a Nodes=node[0-1]\nSwitchName=b Nodes=node2,node3\nSwitchName=s Switches=a,b",
            "# x=y\r\nswitchname = a \\\r\n\tNODES=\"node0, node1\" # z\r\n\r\nSwitchName=b LinkSpeed=4 Nodes=node[2-3]#\r\n",
            "SwitchName=a Nodes=node[0-1] # leaf\rSwitchName=b Nodes=node[2-3]\r",
            "BlockName=a Nodes=node[0-1]\nBlockName=b Nodes=node[2-3]\nBlockName=c Nodes=x1\nBlockSizes=2",
            "SwitchName=a Nodes=node[0-1]\nSwitchName=a2 Nodes=node[0-1]\nSwitchName=b Nodes=node[2-3]",
        ] {
            assert_eq!(slurm(text).as_ref(), Ok(&expected), "{text}");
        }
    }

    #[test]
    fn a_mistake_in_a_topology_is_shown_on_its_line() {
        for (line, cause) in [
            ("SwitchName=b Node=node3", "did you mean `Nodes`"),
            ("Nodes=node3", "needs a SwitchName"),
            ("SwitchName=b Nodes=node[3-", "node[3-"),
            ("SwitchName=b Nodes=node2, node3", "expected a setting"),
        ] {
            let error = slurm(&format!("SwitchName=a Nodes=node0\n{line}\n")).unwrap_err();
            assert!(error.contains(cause) && error.contains("topology.conf:2:"), "{error}");
        }
        assert!(slurm("# nothing\n").unwrap_err().contains("lists no Nodes"));
    }
}
