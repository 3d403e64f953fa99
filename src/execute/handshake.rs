//! How an agent and a coordinator prove to each other that they hold the run's secret, without
//! sending it. Until that is done, neither reads more than a few short lines.

use std::io::{self, Read};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::protocol::{VERSION, send};
use crate::execute::launch::environment::{self, SECRET_VARIABLE};
use crate::model::names::clip;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LINE_LENGTH: usize = 2048;
const MIN_SECRET_LENGTH: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub struct Secret(String);

/// 128 random bits, as text.
pub fn random_text() -> io::Result<String> {
    let mut bytes = [0u8; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(hex::encode(bytes))
}

impl Secret {
    pub fn new() -> io::Result<Self> {
        random_text().map(Self)
    }

    /// The one that the user or the coordinator put in the environment.
    pub fn given() -> io::Result<Option<Self>> {
        match std::env::var(SECRET_VARIABLE).ok().map(|text| text.trim().to_owned()) {
            Some(text) if text.len() < MIN_SECRET_LENGTH => Err(io::Error::other(format!(
                "{SECRET_VARIABLE} must have at least {MIN_SECRET_LENGTH} characters"
            ))),
            text => Ok(text.map(Self)),
        }
    }

    pub fn required() -> io::Result<Self> {
        let unset = || {
            io::Error::other(format!(
                "set {SECRET_VARIABLE} to the run's secret, the same on every node"
            ))
        };
        Self::given()?.ok_or_else(unset)
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// `side` keeps one side's proof from serving as the other's.
    fn mac(&self, side: &str, nonces: [&str; 2], caller: &Caller) -> io::Result<Hmac<Sha256>> {
        let mut mac = Hmac::new_from_slice(self.0.as_bytes()).map_err(io::Error::other)?;
        mac.update(&serde_json::to_vec(&(side, nonces, caller))?);
        Ok(mac)
    }
}

fn proof(mac: Hmac<Sha256>) -> String {
    hex::encode(mac.finalize().into_bytes())
}

fn proves(mac: Hmac<Sha256>, proof: &str) -> bool {
    hex::decode(proof).is_ok_and(|bytes| mac.verify_slice(&bytes).is_ok())
}

/// Who asks to join.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    pub name: String,
    /// Its rank, where benchplan was started under a launcher.
    pub rank: u32,
    pub machine: String,
    pub version: String,
}

impl Caller {
    pub fn new(name: String, rank: u32) -> Self {
        Self { name, rank, machine: environment::machine(), version: VERSION.into() }
    }
}

#[derive(Serialize, Deserialize)]
struct Challenge {
    benchplan: String,
}

#[derive(Serialize, Deserialize)]
struct Application {
    caller: Caller,
    nonce: String,
    proof: String,
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Proof(String),
    Refused(String),
}

/// A byte at a time, so that nothing after the line is taken.
fn read_line<T: DeserializeOwned>(mut stream: &TcpStream, deadline: Instant) -> io::Result<T> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while byte != *b"\n" && line.len() < MAX_LINE_LENGTH {
        let left =
            deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
        stream.set_read_timeout(Some(left))?;
        stream.read_exact(&mut byte)?;
        line.extend(byte);
    }
    stream.set_read_timeout(None)?;
    serde_json::from_slice(&line).map_err(|_| io::Error::other("the other side is not benchplan"))
}

/// The coordinator's side. Gives a caller that holds the secret, with why it is refused, if it is.
pub fn admit(stream: &TcpStream, secret: &Secret) -> io::Result<(Caller, Option<String>)> {
    let (deadline, own) = (Instant::now() + TIMEOUT, random_text()?);
    send(stream, &Challenge { benchplan: own.clone() })?;
    let Application { caller, nonce, proof: theirs } = read_line(stream, deadline)?;
    if !proves(secret.mac("agent", [&own, &nonce], &caller)?, &theirs) {
        send(stream, &Answer::Refused(format!("{SECRET_VARIABLE} is not this run's secret")))?;
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let refusal = (caller.version != VERSION)
        .then(|| format!("it has benchplan {}, and the coordinator has {VERSION}", caller.version));
    let answer = match &refusal {
        Some(why) => Answer::Refused(why.clone()),
        None => Answer::Proof(proof(secret.mac("coordinator", [&own, &nonce], &caller)?)),
    };
    send(stream, &answer).map(|()| (caller, refusal))
}

/// The agent's side. A refusal is `PermissionDenied`: asking again will not help.
pub fn apply(stream: &TcpStream, secret: &Secret, caller: &Caller) -> io::Result<()> {
    let (deadline, nonce) = (Instant::now() + TIMEOUT, random_text()?);
    let Challenge { benchplan: theirs } = read_line(stream, deadline)?;
    let own = proof(secret.mac("agent", [&theirs, &nonce], caller)?);
    send(stream, &Application { caller: caller.clone(), nonce: nonce.clone(), proof: own })?;
    let why = match read_line(stream, deadline)? {
        Answer::Proof(given)
            if proves(secret.mac("coordinator", [&theirs, &nonce], caller)?, &given) =>
        {
            return Ok(());
        }
        Answer::Proof(_) => "the other side does not hold the run's secret".into(),
        Answer::Refused(why) => format!("{} is refused: {}", caller.name, clip(&why, 200)),
    };
    Err(io::Error::new(io::ErrorKind::PermissionDenied, why))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::TcpListener;

    fn meet<R: Send>(
        listen: impl FnOnce(&TcpStream) -> R + Send,
        secret: &str,
        caller: Caller,
    ) -> (R, io::Result<()>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        std::thread::scope(|scope| {
            let listening = scope.spawn(|| listen(&listener.accept().unwrap().0));
            let applied = apply(&stream, &Secret(secret.into()), &caller);
            (listening.join().unwrap(), applied)
        })
    }

    #[test]
    fn only_the_same_secret_and_version_get_in() {
        let (listen, caller) =
            (|stream: &TcpStream| admit(stream, &Secret("a".into())), Caller::new("n1".into(), 0));
        let (admitted, applied) = meet(listen, "a", caller.clone());
        assert!(admitted.unwrap().1.is_none() && applied.is_ok());
        let (admitted, applied) = meet(listen, "b", caller.clone());
        assert!(
            admitted.is_err() && applied.unwrap_err().to_string().contains("not this run's secret")
        );
        let (admitted, applied) = meet(listen, "a", Caller { version: "0.0.1".into(), ..caller });
        assert!(admitted.unwrap().1.unwrap().contains("0.0.1") && applied.is_err());
    }

    #[test]
    fn an_agent_takes_no_orders_from_one_who_only_echoes_its_proof() {
        let echo = |stream: &TcpStream| {
            send(stream, &Challenge { benchplan: "x".into() }).unwrap();
            let application: Application = read_line(stream, Instant::now() + TIMEOUT).unwrap();
            send(stream, &Answer::Proof(application.proof)).unwrap();
        };
        let ((), applied) = meet(echo, "a", Caller::new("n1".into(), 0));
        assert!(applied.unwrap_err().to_string().contains("does not hold"));
    }
}
