//! Running jobs: a coordinator, one agent for each node, and the agent's workers.
//!
//! All three are this executable. Only workers touch a device, so a crash costs one job.

mod agent;
mod child;
mod cluster;
mod connect_agents;
mod coordinator;
mod handshake;
pub mod launch;
mod link;
mod listener;
mod log;
mod meeting;
mod pool;
mod presence;
mod protocol;
mod relay;
mod session;
mod uplink;
mod worker;
mod worlds;

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

pub use cluster::{Cluster, Start, join};
pub use coordinator::{Attempt, AttemptOptions};
pub use protocol::BEAT;
pub use session::Session;
pub use worlds::mpirun;

const AGENT: &str = "__agent";
const WORKER: &str = "__worker";
const RELAY: &str = "__relay";

/// Whoever waits on a session.
pub trait Observer {
    fn is_interrupted(&self) -> bool {
        false
    }

    /// Something that a person should read now.
    fn notice(&self, _text: &str) {}
}

/// Serves as an agent or a worker if this process was started as one, and then never returns.
pub fn serve_if_asked() {
    let arguments = || std::env::args_os().skip(2).map(|word| word.to_string_lossy().into_owned());
    exit(match std::env::args_os().nth(1) {
        Some(role) if role == AGENT => match (arguments().next(), arguments().nth(1)) {
            (Some(addresses), name) => {
                let addresses = addresses.split(',').filter_map(|text| text.parse().ok()).collect();
                join(addresses, name, Cluster::default().timeout / 2)
            }
            _ => agent::serve_pipes(),
        },
        Some(role) if role == WORKER => worker::serve(),
        Some(role) if role == RELAY => relay::serve(),
        _ => return,
    })
}

/// All of `benchplan-mpi`.
#[cfg(feature = "mpi")]
pub fn serve_mpi() -> ! {
    crate::engine::mpi::enable();
    exit(match std::env::args().nth(1).as_deref() {
        Some(world) if world.starts_with("benchplan-") => relay::serve_as_rank(world),
        Some("--version") => {
            println!(
                "benchplan-mpi {}\n{}",
                protocol::VERSION,
                crate::hardware::sys::mpi::library().version
            );
            Ok(())
        }
        _ => Err(io::Error::other(
            "benchplan starts this program itself, for the jobs of the mpi engine",
        )),
    })
}

fn exit(served: io::Result<()>) -> ! {
    // A broken pipe means that the parent is gone, and there is nobody to tell.
    match served {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            let _ =
                io::Write::write_all(&mut io::stderr(), format!("benchplan: {error}\n").as_bytes());
            crate::hardware::sys::process::exit_now(3)
        }
        _ => crate::hardware::sys::process::exit_now(0),
    }
}

/// This executable in another role. It leads its own process group, so that Ctrl-C reaches the
/// coordinator alone, and one signal reaches all that a worker started.
fn own_executable(role: &str) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(role).process_group(0);
    crate::execute::launch::environment::leave_launcher(&mut command);
    Ok(command)
}
