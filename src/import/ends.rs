//! Finds the host at the far end of each perftest table, which only one end printed.

use std::collections::HashMap;
use std::hash::Hash;

use super::test::{Host, TWO_HOSTS_ASSUMED, ToolRun};

/// The end that each key stands for, or `None` where different ends claim it.
struct HostsByKey<K>(HashMap<K, Option<Host>>);

impl<K: Eq + Hash> HostsByKey<K> {
    fn add(&mut self, key: K, host: &Host) {
        let device = |host: &Host| host.nic.as_ref().map(|nic| nic.name.clone());
        let first = self.0.entry(key).or_insert_with(|| Some(host.clone()));
        first.take_if(|first| first.name != host.name || device(first) != device(host));
    }

    fn get(&self, key: &K) -> Option<&Host> {
        self.0.get(key)?.as_ref()
    }

    fn is_ambiguous(&self, key: &K) -> bool {
        self.0.get(key).is_some_and(Option::is_none)
    }
}

/// Gives both ends' tables of one run the same hosts in the same order: as the data flows.
pub fn pair(tests: &mut [&mut ToolRun]) {
    let (mut by_address, mut by_run) = (HostsByKey(HashMap::new()), HostsByKey(HashMap::new()));
    for test in tests.iter() {
        if let [Some(local), remote] = test.ends.addresses.clone() {
            by_address.add(local.clone(), &test.hosts[0]);
            if let Some(remote) = remote {
                by_run.add((local, remote, figures(test)), &test.hosts[0]);
            }
        }
    }
    for test in tests.iter_mut().filter(|test| test.hosts.len() > 1) {
        let addresses = test.ends.addresses.clone();
        // Each subnet has its own LIDs. Where they recur, the two ends are told by their figures.
        let is_ambiguous = addresses.iter().flatten().any(|own| by_address.is_ambiguous(own));
        let peer = match &addresses {
            [Some(local), Some(remote)] if is_ambiguous => {
                by_run.get(&(remote.clone(), local.clone(), figures(test)))
            }
            [_, Some(remote)] if !is_ambiguous => by_address.get(remote),
            _ => None,
        };
        if let Some(peer) = peer {
            (test.hosts[1].name, test.hosts[1].nic) = (peer.name.clone(), peer.nic.clone());
        }
        if test.hosts.iter().all(|host| host.name.is_some()) {
            test.notes.retain(|note| note != TWO_HOSTS_ASSUMED);
        }
        name_unknown_peers(test, if is_ambiguous { &[] } else { &addresses });
        // The sender comes first. That is the client, except in a read, where data flows from the
        // server.
        if test.ends.is_server != (test.op.as_deref() == Some("read")) {
            test.hosts.swap(0, 1);
        }
        if test.ends.is_server {
            swap_directions(test);
        }
    }
}

/// What both ends of a run print alike.
fn figures(test: &ToolRun) -> Vec<u64> {
    let rows = test.rows.iter().map(|row| &row.reading.metrics);
    let leading = rows.filter_map(|all| all.get("bandwidth").or_else(|| all.get("latency")));
    leading.map(|metric| metric.value.to_bits()).collect()
}

/// The peer of a named host may be any machine, so it must not be mistaken for one that the logs
/// name.
fn name_unknown_peers(test: &mut ToolRun, addresses: &[Option<String>]) {
    let Some(named) = test.hosts.iter().find_map(|host| host.name.clone()) else { return };
    if test.hosts.iter().any(|host| host.name.is_none()) {
        test.note("a peer that no log names is taken to be a node of its own");
    }
    for (at, host) in test.hosts.iter_mut().enumerate() {
        host.name.get_or_insert_with(|| match addresses.get(at) {
            Some(Some(address)) => format!("unnamed-{address}"),
            _ => format!("{named}-peer{at}"),
        });
    }
}

/// A server's local results are its client's remote ones.
fn swap_directions(test: &mut ToolRun) {
    for row in &mut test.rows {
        let metrics = &mut row.reading.metrics;
        let (forward, reverse) = (metrics.remove("forward"), metrics.remove("reverse"));
        metrics.extend(forward.map(|rate| ("reverse".to_owned(), rate)));
        metrics.extend(reverse.map(|rate| ("forward".to_owned(), rate)));
    }
}
