//! A worker: runs one rank at a time, and stays warm between them.
//!
//! Its standard input is a two-way socket to the agent. Whatever it or a library prints is the job's log.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};

use serde_json::Value;

use super::protocol::{FromWorker, Inbox, Progress, ToWorker, send};
use crate::engine::{self, Team, Warm};
use crate::hardware::sys::process;
use crate::hardware::topology;
use crate::model::{EngineError, Library, Mismatch, Node, Phase, Reading};

struct Link {
    socket: UnixStream,
    inbox: Receiver<ToWorker>,
}

pub fn serve() -> io::Result<()> {
    serve_on(io::stdin().as_fd().try_clone_to_owned()?.into())
}

pub fn serve_on(socket: UnixStream) -> io::Result<()> {
    process::crash_plainly();
    process::adopt_orphans()?;

    let (incoming, (deliver, inbox)) = (socket.try_clone()?, mpsc::channel());
    std::thread::spawn(move || {
        // However the line ends, the agent is gone, even if the main thread is deep in a job.
        let _ = Inbox::drain(incoming, |message| deliver.send(message).is_ok());
        process::end_children(super::pool::GRACE);
        process::exit_now(0)
    });

    let (mut link, mut warm, mut node) = (Link { socket, inbox }, Warm::default(), Node::default());
    while let Ok(message) = link.inbox.recv() {
        match message {
            ToWorker::Welcome { node: known, probe } => {
                node = *known;
                if probe {
                    topology::add_gpus(&mut node);
                    crate::hardware::health::examine(&mut node);
                    link.tell(FromWorker::Inventory(Box::new(node.clone())));
                }
            }
            ToWorker::Hold => {
                link.tell(FromWorker::Progress(Progress::Held(std::process::id())));
                process::await_debugger()?;
            }
            ToWorker::Run(task) => {
                let result = engine::measure(&task, &node, &mut link, &mut warm);
                link.tell(FromWorker::Done(Box::new(result)));
            }
            ToWorker::Exchanged(_) => {}
        }
    }
    Ok(())
}

impl Link {
    fn tell(&self, message: FromWorker) {
        // This fails only when the agent is gone, and then the reading thread ends the process.
        let _ = send(&self.socket, &message);
    }
}

impl Team for Link {
    fn enter(&mut self, phase: Phase) {
        self.tell(FromWorker::Progress(Progress::Entered(phase)));
    }

    fn loaded(&mut self, library: &Library) {
        self.tell(FromWorker::Progress(Progress::Loaded(library.clone())));
    }

    fn found_wrong_data(&mut self, mismatch: &Mismatch) {
        self.tell(FromWorker::Progress(Progress::WrongData(mismatch.clone())));
    }

    fn window_ended(&mut self, window: Reading) {
        let Reading { metrics, verified, windows, .. } = window;
        let window = Reading { metrics, verified, windows, ..Reading::default() };
        self.tell(FromWorker::Progress(Progress::Window(Box::new(window))));
    }

    fn exchange(&mut self, value: Value) -> Result<Vec<Value>, EngineError> {
        self.tell(FromWorker::Progress(Progress::Offered(value)));
        match self.inbox.recv() {
            Ok(ToWorker::Exchanged(values)) => Ok(values),
            _ => Err("the agent did not answer an exchange".into()),
        }
    }
}
