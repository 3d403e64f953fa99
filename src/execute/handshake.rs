//! How an agent and a coordinator prove to each other that they hold the run's secret, without
//! sending it. Until that is done, neither reads more than a few short lines.

use std::io::{self, Read};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::launch::environment::{self, SECRET_VARIABLE};
use super::protocol::{ProtocolError, VERSION, send};
use crate::model::names::clip;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LINE_LENGTH: usize = 2048;
const MIN_SECRET_LENGTH: usize = 16;

/// Why an agent did not join a run.
#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error("set {SECRET_VARIABLE} to the run's secret, the same on every node")]
    NoSecret,
    #[error("{SECRET_VARIABLE} must have at least {MIN_SECRET_LENGTH} characters")]
    ShortSecret,
    #[error("{agent} cannot reach the coordinator: {}", failures.join("; "))]
    Unreachable { agent: String, failures: Vec<String> },
    #[error("the other side is not benchplan")]
    NotBenchplan,
    #[error("{SECRET_VARIABLE} is not this run's secret")]
    AgentLacksSecret,
    #[error("the other side does not hold the run's secret")]
    CoordinatorLacksSecret,
    #[error("{agent} is refused: {why}")]
    Refused { agent: String, why: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl HandshakeError {
    /// Whether another try would end the same way.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::CoordinatorLacksSecret | Self::Refused { .. })
    }
}

impl From<HandshakeError> for io::Error {
    fn from(error: HandshakeError) -> Self {
        Self::other(error)
    }
}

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
    pub fn given() -> Result<Option<Self>, HandshakeError> {
        match std::env::var(SECRET_VARIABLE).ok().map(|text| text.trim().to_owned()) {
            Some(text) if text.len() < MIN_SECRET_LENGTH => Err(HandshakeError::ShortSecret),
            text => Ok(text.map(Self)),
        }
    }

    pub fn required() -> Result<Self, HandshakeError> {
        Self::given()?.ok_or(HandshakeError::NoSecret)
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// `side` keeps one side's proof from serving as the other's.
    fn mac(
        &self,
        side: &str,
        nonces: [&str; 2],
        agent: &AgentIdentity,
    ) -> io::Result<Hmac<Sha256>> {
        let mut mac = Hmac::new_from_slice(self.0.as_bytes()).map_err(io::Error::other)?;
        mac.update(&serde_json::to_vec(&(side, nonces, agent))?);
        Ok(mac)
    }
}

fn proof(mac: Hmac<Sha256>) -> String {
    hex::encode(mac.finalize().into_bytes())
}

fn is_proof(mac: Hmac<Sha256>, proof: &str) -> bool {
    hex::decode(proof).is_ok_and(|bytes| mac.verify_slice(&bytes).is_ok())
}

/// Who asks to join.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentIdentity {
    pub name: String,
    /// Its rank, where benchplan was started under a launcher.
    pub rank: u32,
    pub machine: String,
    pub version: String,
}

impl AgentIdentity {
    pub fn new(name: String, rank: u32) -> Self {
        Self { name, rank, machine: environment::machine(), version: VERSION.into() }
    }
}

// These three keep their form in every version, so that an agent of another is told why it is refused.

#[derive(Serialize, Deserialize)]
struct Challenge {
    #[serde(rename = "benchplan")]
    nonce: String,
}

#[derive(Serialize, Deserialize)]
struct JoinRequest {
    #[serde(rename = "caller")]
    agent: AgentIdentity,
    nonce: String,
    proof: String,
}

#[derive(Serialize, Deserialize)]
enum JoinReply {
    Proof(String),
    Refused(String),
}

/// A byte at a time, so that nothing after the line is taken.
fn read_line<T: DeserializeOwned>(
    mut stream: &TcpStream,
    deadline: Instant,
) -> Result<T, HandshakeError> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while byte != *b"\n" && line.len() < MAX_LINE_LENGTH {
        let left = deadline.checked_duration_since(Instant::now());
        stream.set_read_timeout(Some(left.ok_or(io::Error::from(io::ErrorKind::TimedOut))?))?;
        stream.read_exact(&mut byte)?;
        line.extend(byte);
    }
    stream.set_read_timeout(None)?;
    serde_json::from_slice(&line).map_err(|_| HandshakeError::NotBenchplan)
}

/// Gives an agent that holds the secret, with why it is refused, if it is.
pub fn as_coordinator(
    stream: &TcpStream,
    secret: &Secret,
) -> Result<(AgentIdentity, Option<ProtocolError>), HandshakeError> {
    let (deadline, own_nonce) = (Instant::now() + TIMEOUT, random_text()?);
    send(stream, &Challenge { nonce: own_nonce.clone() })?;
    let request: JoinRequest = read_line(stream, deadline)?;
    let (agent, nonces) = (request.agent, [&*own_nonce, &*request.nonce]);
    if !is_proof(secret.mac("agent", nonces, &agent)?, &request.proof) {
        send(stream, &JoinReply::Refused(HandshakeError::AgentLacksSecret.to_string()))?;
        return Err(HandshakeError::AgentLacksSecret);
    }
    let refusal =
        (agent.version != VERSION).then(|| ProtocolError::OtherVersion(agent.version.clone()));
    let reply = match &refusal {
        Some(why) => JoinReply::Refused(why.to_string()),
        None => JoinReply::Proof(proof(secret.mac("coordinator", nonces, &agent)?)),
    };
    send(stream, &reply)?;
    Ok((agent, refusal))
}

pub fn as_agent(
    stream: &TcpStream,
    secret: &Secret,
    agent: &AgentIdentity,
) -> Result<(), HandshakeError> {
    let (deadline, own_nonce) = (Instant::now() + TIMEOUT, random_text()?);
    let challenge: Challenge = read_line(stream, deadline)?;
    let nonces = [&*challenge.nonce, &*own_nonce];
    let proof = proof(secret.mac("agent", nonces, agent)?);
    send(stream, &JoinRequest { agent: agent.clone(), nonce: own_nonce.clone(), proof })?;
    match read_line(stream, deadline)? {
        JoinReply::Proof(given) if is_proof(secret.mac("coordinator", nonces, agent)?, &given) => {
            Ok(())
        }
        JoinReply::Proof(_) => Err(HandshakeError::CoordinatorLacksSecret),
        JoinReply::Refused(why) => {
            Err(HandshakeError::Refused { agent: agent.name.clone(), why: clip(&why, 200) })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::TcpListener;

    fn meet<R: Send>(
        listen: impl FnOnce(&TcpStream) -> R + Send,
        secret: &str,
        agent: AgentIdentity,
    ) -> (R, Result<(), HandshakeError>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        std::thread::scope(|scope| {
            let listening = scope.spawn(|| listen(&listener.accept().unwrap().0));
            let joined = as_agent(&stream, &Secret(secret.into()), &agent);
            (listening.join().unwrap(), joined)
        })
    }

    #[test]
    fn only_the_same_secret_and_version_get_in() {
        let listen = |stream: &TcpStream| as_coordinator(stream, &Secret("a".into()));
        let agent = AgentIdentity::new("n1".into(), 0);
        let (admitted, joined) = meet(listen, "a", agent.clone());
        assert!(admitted.unwrap().1.is_none() && joined.is_ok());
        let (admitted, joined) = meet(listen, "b", agent.clone());
        assert!(matches!(admitted, Err(HandshakeError::AgentLacksSecret)));
        assert!(joined.unwrap_err().to_string().contains("not this run's secret"));
        let (admitted, joined) =
            meet(listen, "a", AgentIdentity { version: "0.0.1".into(), ..agent });
        assert!(admitted.unwrap().1.unwrap().to_string().contains("0.0.1"));
        assert!(joined.unwrap_err().is_final());
    }

    #[test]
    fn an_agent_takes_no_orders_from_one_who_only_echoes_its_proof() {
        let echo = |stream: &TcpStream| {
            send(stream, &Challenge { nonce: "x".into() }).unwrap();
            let request: JoinRequest = read_line(stream, Instant::now() + TIMEOUT).unwrap();
            send(stream, &JoinReply::Proof(request.proof)).unwrap();
        };
        let ((), joined) = meet(echo, "a", AgentIdentity::new("n1".into(), 0));
        assert!(matches!(joined, Err(HandshakeError::CoordinatorLacksSecret)));
    }
}
