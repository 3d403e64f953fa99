//! Getting an agent on each node: starting launchers, and waiting for agents to dial in.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::net::{IpAddr, TcpStream};
use std::time::{Duration, Instant};

use super::child::{self, Started};
use super::cluster::{Cluster, Start};
use super::handshake::Secret;
use super::link::Wire;
use super::listener::{self, Arrival, Listener};
use super::{AGENT, Observer, meeting};
use crate::execute::launch::environment::{self, Launched, SECRET_VARIABLE};
use crate::execute::launch::{Kind, Launcher, Share};
use crate::model::names::counted;
use crate::model::{Seconds, hostlist};

/// When a launcher gives up on all hosts for the sake of one, up to this many get one each.
const MAX_LAUNCHERS: usize = 256;

/// A node of the run.
pub struct Member {
    pub name: String,
    /// Or why it has no agent.
    pub wire: Result<Wire, String>,
    /// Its agent is a child of this process.
    pub is_local: bool,
}

#[derive(Default)]
pub struct ConnectedAgents {
    pub members: Vec<Member>,
    /// These must live as long as their agents.
    pub launchers: Vec<Started>,
}

/// An interruption is an error of that kind.
pub fn connect_agents(cluster: &Cluster, observer: &dyn Observer) -> io::Result<ConnectedAgents> {
    let members = match &cluster.start {
        Start::Local => vec![local(rustix::system::uname().nodename().to_string_lossy().into())?],
        Start::Launch { launcher, hosts } if launcher.kind == Kind::Ssh => {
            hosts.iter().map(|host| over_ssh(cluster, launcher, host)).collect::<io::Result<_>>()?
        }
        Start::Launch { launcher, hosts } => return launch(cluster, launcher, hosts, observer),
        Start::Await { hosts, others, timeout } => await_joiners(
            &Cluster { timeout: *timeout, ..cluster.clone() },
            hosts,
            *others,
            observer,
        )?,
        Start::Lead(launched) => lead(cluster, launched, observer)?,
    };
    Ok(ConnectedAgents { members, launchers: Vec::new() })
}

/// For each member that dialled in or is this machine, an address at which the others can likely reach it.
pub fn addresses(members: &[Member]) -> io::Result<Vec<Option<IpAddr>>> {
    let ends: Vec<_> = members.iter().map(|member| member.wire.as_ref().ok()?.ends()).collect();
    let own =
        if ends.iter().any(Option::is_some) { listener::own_addresses()? } else { Vec::new() };
    let is_here = |address: &IpAddr| address.is_loopback() || own.contains(address);
    // An agent on this machine may have called by any of its addresses. The others know best.
    let mut votes: BTreeMap<IpAddr, usize> = BTreeMap::new();
    for (theirs, ours) in ends.iter().flatten() {
        *votes.entry(*ours).or_default() += if is_here(theirs) { 1 } else { ends.len() };
    }
    let here = votes.into_iter().max_by_key(|(_, votes)| *votes).map(|(address, _)| address);
    let address = |(member, ends): (&Member, &Option<(IpAddr, IpAddr)>)| match ends {
        Some((theirs, _)) if !is_here(theirs) => Some(*theirs),
        _ => here.filter(|_| ends.is_some() || member.is_local),
    };
    Ok(members.iter().zip(&ends).map(address).collect())
}

fn own_path() -> io::Result<String> {
    Ok(std::env::current_exe()?.to_string_lossy().into_owned())
}

fn agent_command(cluster: &Cluster) -> io::Result<Vec<String>> {
    Ok(vec![cluster.agent_path.clone().map_or_else(own_path, Ok)?, AGENT.into()])
}

fn local(name: String) -> io::Result<Member> {
    let started = Started::new(super::own_executable(AGENT)?, true)?;
    Ok(Member { name, wire: Ok(Wire::Pipes(started)), is_local: true })
}

/// ssh has proved who both sides are, so the agent talks through it and no port is opened.
fn over_ssh(cluster: &Cluster, launcher: &Launcher, host: &str) -> io::Result<Member> {
    let share = Share { host: host.into(), count: 1, command: agent_command(cluster)? };
    let started = Started::new(child::command(&launcher.agents(&[share], &[])), true)?;
    Ok(Member { name: host.into(), wire: Ok(Wire::Pipes(started)), is_local: false })
}

fn dialled(name: String, stream: Result<TcpStream, String>) -> Member {
    Member { name, wire: stream.map(|stream| Wire::Socket(stream.into())), is_local: false }
}

/// Hands what comes to the listener to `is_done`, until that is content or timeout ends.
fn wait(
    listener: &Listener,
    timeout: Duration,
    observer: &dyn Observer,
    mut is_done: impl FnMut(Vec<Arrival>) -> bool,
) -> io::Result<()> {
    let deadline = Instant::now() + timeout;
    while !is_done(listener.arrivals()) && Instant::now() < deadline {
        if observer.is_interrupted() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

fn too_late(cluster: &Cluster) -> String {
    format!("did not join within {}", Seconds(cluster.timeout.as_secs_f64()))
}

fn launch(
    cluster: &Cluster,
    launcher: &Launcher,
    hosts: &[String],
    observer: &dyn Observer,
) -> io::Result<ConnectedAgents> {
    let listener = Listener::open(cluster.listen, Secret::new()?)?;
    let addresses: Vec<String> =
        listener.invitation.addresses.iter().map(ToString::to_string).collect();
    let command = [agent_command(cluster)?, vec![addresses.join(",")]].concat();
    let start = |hosts: &[String]| {
        // srun has one command for all, and tells each agent its name itself.
        let share = |host: &String| {
            let name = (launcher.kind != Kind::Slurm).then(|| host.clone());
            Share {
                host: host.clone(),
                count: 1,
                command: command.iter().cloned().chain(name).collect(),
            }
        };
        let shares: Vec<Share> = hosts.iter().map(share).collect();
        let mut command = child::command(&launcher.agents(&shares, &[SECRET_VARIABLE.into()]));
        command
            .env(SECRET_VARIABLE, listener.invitation.secret.reveal())
            .envs(launcher.settings().iter().copied());
        Started::new(command, false)
    };
    // Each launcher takes `each` hosts. Gives the agents whose launcher still runs.
    let attempt = |each: usize| -> io::Result<_> {
        let mut launchers = hosts.chunks(each).map(start).collect::<io::Result<Vec<_>>>()?;
        let mut joined = BTreeMap::new();
        wait(&listener, cluster.timeout, observer, |arrivals| {
            joined
                .extend(arrivals.into_iter().map(|arrival| (arrival.caller.name, arrival.stream)));
            let mut groups = launchers.iter_mut().zip(hosts.chunks(each));
            groups.all(|(launcher, own)| {
                own.iter().all(|host| joined.contains_key(host)) || launcher.has_ended()
            })
        })?;
        for (launcher, own) in launchers.iter_mut().zip(hosts.chunks(each)) {
            if launcher.has_ended() {
                joined.retain(|host, stream| stream.is_err() || !own.contains(host));
            }
        }
        Ok((each, launchers, joined))
    };
    let (mut each, mut launchers, mut joined) = attempt(hosts.len())?;
    if joined.is_empty() && (2..=MAX_LAUNCHERS).contains(&hosts.len()) {
        observer.notice(&format!(
            "no agent joined, so each host is started alone ({})",
            launchers[0].account()
        ));
        launchers.clear();
        (each, launchers, joined) = attempt(1)?;
    }
    let mut member = |(at, host): (usize, &String)| {
        let missing = || {
            let launcher = &mut launchers[at / each];
            let what =
                if launcher.has_ended() { "did not start".into() } else { too_late(cluster) };
            Err(format!("{what}; {}", launcher.account()))
        };
        dialled(host.clone(), joined.remove(host).unwrap_or_else(missing))
    };
    Ok(ConnectedAgents { members: hosts.iter().enumerate().map(&mut member).collect(), launchers })
}

fn await_joiners(
    cluster: &Cluster,
    hosts: &[String],
    others: usize,
    observer: &dyn Observer,
) -> io::Result<Vec<Member>> {
    let (given, own) = (Secret::given()?, environment::own_name());
    let listener = Listener::open(cluster.listen, given.clone().map_or_else(Secret::new, Ok)?)?;
    let wanted =
        if hosts.is_empty() { others } else { hosts.iter().filter(|host| **host != own).count() };
    let secret = if given.is_some() { "..." } else { listener.invitation.secret.reveal() };
    let addresses: Vec<String> =
        listener.invitation.addresses.iter().map(ToString::to_string).collect();
    observer.notice(&format!(
        "waiting for {}; on each, run: {SECRET_VARIABLE}={secret} benchplan join {}",
        counted(wanted, "other node"),
        addresses.join(",")
    ));
    let mut joined = BTreeMap::new();
    wait(&listener, cluster.timeout, observer, |arrivals| {
        for Arrival { caller, stream } in arrivals {
            let is_wanted = if hosts.is_empty() {
                joined.len() < wanted || joined.contains_key(&caller.name)
            } else {
                hosts.contains(&caller.name)
            };
            match stream {
                // It may come again with the right version.
                Err(why) => observer.notice(&format!("{} is refused: {why}", caller.name)),
                Ok(stream) if is_wanted && caller.name != own => {
                    // One that was stopped and started again replaces itself.
                    joined.insert(caller.name, stream);
                }
                Ok(_) => {}
            }
        }
        joined.len() == wanted
    })?;
    let mut names = hosts.to_vec();
    if hosts.is_empty() {
        names.extend(joined.keys().cloned());
        names.sort_by_key(|name| hostlist::natural_order(name));
        names.extend((joined.len()..wanted).map(|at| format!("joiner{}", at + 1)));
        names.insert(0, own.clone());
    }
    let member = |name: String| match joined.remove(&name) {
        _ if name == own => local(name),
        stream => Ok(dialled(name, stream.ok_or_else(|| too_late(cluster)))),
    };
    names.into_iter().map(member).collect()
}

/// Every rank calls, and the lowest on each node stays as its agent.
fn lead(
    cluster: &Cluster,
    launched: &Launched,
    observer: &dyn Observer,
) -> io::Result<Vec<Member>> {
    let is_known = cluster.listen.is_some_and(|address| address.port() != 0);
    let listener = Listener::open(
        cluster.listen,
        if is_known { Secret::required()? } else { Secret::new()? },
    )?;
    let _posted = (!is_known).then(|| meeting::post(launched, &listener.invitation)).transpose()?;
    let mut ranks = BTreeMap::new();
    wait(&listener, cluster.timeout, observer, |arrivals| {
        ranks.extend(arrivals.into_iter().map(|arrival| (arrival.caller.rank, arrival)));
        ranks.len() + 1 >= launched.size as usize
    })?;
    super::agent::unbind();
    let mut members = vec![local(environment::own_name())?];
    let mut seen = HashSet::from([(environment::own_name(), environment::machine())]);
    for rank in 1..launched.size {
        match ranks.remove(&rank) {
            Some(Arrival { caller, .. })
                if !seen.insert((caller.name.clone(), caller.machine.clone())) => {}
            // Machines from one image may all have one name.
            Some(Arrival { caller, stream })
                if members.iter().any(|member| member.name == caller.name) =>
            {
                members.push(dialled(format!("{}.rank{rank}", caller.name), stream))
            }
            Some(Arrival { caller, stream }) => members.push(dialled(caller.name, stream)),
            None => members.push(dialled(format!("rank{rank}"), Err(too_late(cluster)))),
        }
    }
    Ok(members)
}
