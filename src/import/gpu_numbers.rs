//! One number for each GPU of a host, in all logs.
//!
//! A scheduler hands each job some of a host's GPUs, and the job numbers those from 0. So one
//! log's device 0 is another's device 2, and only the bus id tells which GPU is meant.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::test::{Host, MAX_DEVICES, RowPlace, ToolRun};

/// The domain, the bus and the device.
type BusId = [u32; 3];

/// The GPU that each of a test's numbers stands for.
type GpuListing = BTreeMap<u32, BusId>;

/// Numbers the GPUs in the order of their bus ids, on each host whose logs disagree.
pub fn unify(tests: &mut [&mut ToolRun]) {
    let mut by_host = HashMap::<(String, String), Vec<&Host>>::new();
    for host in tests.iter().flat_map(|test| &test.hosts) {
        identity(host).into_iter().for_each(|key| by_host.entry(key).or_default().push(host));
    }
    let orders: HashMap<_, _> =
        by_host.into_iter().filter_map(|(key, hosts)| Some((key, bus_order(&hosts)?))).collect();
    for test in tests.iter_mut().filter(|_| !orders.is_empty()) {
        let mut numbers = HashMap::new();
        for (at, host) in test.hosts.iter_mut().enumerate() {
            let order = identity(host).and_then(|key| orders.get(&key));
            let Some((order, listing)) = order.zip(listing(host)) else { continue };
            for (own, gpu) in std::mem::take(&mut host.gpus) {
                let number = order.partition_point(|bus| *bus < listing[&own]) as u32;
                numbers.insert((at, own), number);
                host.gpus.insert(number, gpu);
            }
        }
        let number = |host: usize, own: u32| numbers.get(&(host, own)).copied().unwrap_or(own);
        // The rows of a table share one list of GPUs.
        let mut places = HashMap::new();
        for row in &mut test.rows {
            let place = places.entry(row.place.clone()).or_insert_with(|| match &row.place {
                RowPlace::Gpu(own) => RowPlace::Gpu(number(0, *own)),
                RowPlace::GpuPair(from, to) => RowPlace::GpuPair(number(0, *from), number(0, *to)),
                RowPlace::Gpus(all) => {
                    RowPlace::Gpus(all.iter().map(|(at, own)| (*at, number(*at, *own))).collect())
                }
                other => other.clone(),
            });
            row.place = place.clone();
        }
    }
}

/// The name and the GPUs' model, since `localhost` is the name of many machines.
fn identity(host: &Host) -> Option<(String, String)> {
    let gpu = host.gpus.values().next().filter(|gpu| !gpu.bus_id.is_empty())?;
    Some((host.name.clone()?, gpu.model.clone()))
}

/// All of a host's GPUs, if its logs number them differently and their bus ids tell them apart.
fn bus_order(hosts: &[&Host]) -> Option<Vec<BusId>> {
    let listings: Vec<GpuListing> =
        hosts.iter().map(|host| listing(host)).collect::<Option<_>>()?;
    let pairs: HashSet<(&u32, &BusId)> = listings.iter().flatten().collect();
    let numbers: HashSet<u32> = pairs.iter().map(|(number, _)| **number).collect();
    let buses: BTreeSet<BusId> = pairs.iter().map(|(_, bus)| **bus).collect();
    let do_agree = pairs.len() == numbers.len() && pairs.len() == buses.len();
    // Old releases print the bus alone, which cannot be matched with an id that needs the rest.
    let mut gpus = hosts.iter().flat_map(|host| host.gpus.values());
    let is_ambiguous = gpus.any(|gpu| gpu.bus_id.starts_with("0x"))
        && buses.iter().any(|[domain, _, device]| (*domain, *device) != (0, 0));
    (!do_agree && !is_ambiguous && buses.len() <= MAX_DEVICES as usize)
        .then(|| buses.into_iter().collect())
}

/// `None` unless each GPU has a bus id of its own.
fn listing(host: &Host) -> Option<GpuListing> {
    let all = host.gpus.iter().map(|(number, gpu)| Some((*number, bus_id(&gpu.bus_id)?)));
    let listing: GpuListing = all.collect::<Option<_>>()?;
    (listing.values().collect::<HashSet<_>>().len() == listing.len()).then_some(listing)
}

/// Reads `0000:1b:00`, `0000:1b:00.0` or `0x1b`.
fn bus_id(text: &str) -> Option<BusId> {
    let hex = |digits: &str| u32::from_str_radix(digits, 16).ok();
    match text.split([':', '.']).collect::<Vec<_>>()[..] {
        [domain, bus, device, ..] => Some([hex(domain)?, hex(bus)?, hex(device)?]),
        [bus] => Some([0, hex(bus.strip_prefix("0x")?)?, 0]),
        _ => None,
    }
}
