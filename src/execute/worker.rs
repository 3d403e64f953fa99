//! A worker: runs one rank at a time, and stays warm between them.
//!
//! Its standard input is a two-way socket to the agent. Whatever it or a library prints is the job's log.

use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use serde_json::Value;

use super::protocol::{FromWorker, PackedValues, RankEvent, ToWorker, receive, send};
use crate::engine::{self, ExchangeError, Respond, Team, Warm};
use crate::hardware::sys::process;
use crate::hardware::{health, topology};
use crate::model::{EngineError, Library, Mismatch, Node, Phase, Reading};

/// The time between SIGTERM and SIGKILL, for a worker and for what it started.
pub const GRACE: Duration = Duration::from_secs(1);

/// A worker's connection to its agent.
struct WorkerLink {
    socket: UnixStream,
    inbox: Receiver<ToWorker>,
}

pub fn serve() -> io::Result<()> {
    serve_on(io::stdin().as_fd().try_clone_to_owned()?.into())
}

pub fn serve_on(socket: UnixStream) -> io::Result<()> {
    process::crash_plainly();
    process::adopt_orphans()?;

    let (mut incoming, (deliver, inbox)) = (BufReader::new(socket.try_clone()?), mpsc::channel());
    std::thread::spawn(move || {
        while let Ok(Some(message)) = receive(&mut incoming)
            && deliver.send(message).is_ok()
        {}
        // However the connection ends, the agent is gone, even if the main thread is deep in a job.
        process::end_children(GRACE);
        process::exit_now(0)
    });

    let mut link = WorkerLink { socket, inbox };
    let (mut warm, mut node) = (Warm::default(), Node::default());
    while let Ok(message) = link.inbox.recv() {
        match message {
            ToWorker::Welcome { node: known, probe } => {
                node = *known;
                if probe {
                    topology::add_gpus(&mut node);
                    health::examine(&mut node);
                    link.send(FromWorker::Inventory(Box::new(node.clone())));
                }
            }
            ToWorker::Hold => {
                link.report(RankEvent::Held(std::process::id()));
                process::await_debugger()?;
            }
            ToWorker::Run(task) => {
                let result = engine::measure(&task, &node, &mut link, &mut warm);
                link.send(FromWorker::Done(Box::new(result)));
            }
            // These are left over from a job that failed.
            ToWorker::Gathered(_) | ToWorker::Answer(_) => {}
        }
    }
    Ok(())
}

impl WorkerLink {
    fn send(&self, message: FromWorker) {
        // This fails only when the agent is gone, and then the reading thread ends the process.
        let _ = send(&self.socket, &message);
    }

    fn report(&self, event: RankEvent) {
        self.send(FromWorker::Progress(event));
    }
}

impl Team for WorkerLink {
    fn enter(&mut self, phase: Phase) {
        self.report(RankEvent::Entered(phase));
    }

    fn loaded(&mut self, library: &Library) {
        self.report(RankEvent::Loaded(library.clone()));
    }

    fn found_wrong_data(&mut self, mismatch: &Mismatch) {
        self.report(RankEvent::WrongData(mismatch.clone()));
    }

    fn window_ended(&mut self, window: Reading) {
        let Reading { metrics, verified, windows, .. } = window;
        let window = Reading { metrics, verified, windows, ..Reading::default() };
        self.report(RankEvent::Window(Box::new(window)));
    }

    fn exchange(&mut self, value: Value, respond: Respond) -> Result<Value, EngineError> {
        self.report(RankEvent::Offered(value));
        loop {
            match self.inbox.recv() {
                Ok(ToWorker::Gathered(nodes)) => {
                    let values = PackedValues::unpack(&nodes).map_err(ExchangeError::from)?;
                    self.report(RankEvent::Answered(respond(values)?));
                }
                Ok(ToWorker::Answer(answer)) => return Ok(answer),
                _ => return Err(ExchangeError::NoAnswer.into()),
            }
        }
    }
}
