//! mpirun, srun and ssh: the words of their commands, and the hosts and variables that go with them.

pub mod environment;
pub mod hostfile;

use crate::model::hostlist;

/// A program that starts processes on other machines.
#[derive(Clone, Debug, PartialEq)]
pub struct Launcher {
    pub kind: Kind,
    pub program: String,
    /// The user's own, which follow benchplan's.
    pub arguments: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    OpenMpi,
    /// The mpirun of MPICH, MVAPICH and Intel MPI.
    Hydra,
    Slurm,
    Ssh,
}

/// Copies of a command on one host. The shares of one launch have the same count.
pub struct Share {
    pub host: String,
    pub count: usize,
    pub command: Vec<String>,
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).into()
}

impl Kind {
    /// Which mpirun printed `version`.
    pub fn of_mpirun(version: &str) -> Option<Self> {
        let has = |marks: &[&str]| marks.iter().any(|mark| version.contains(mark));
        if has(&["Open MPI", "OpenRTE", "Spectrum MPI"]) {
            Some(Self::OpenMpi)
        } else {
            has(&["HYDRA", "Intel(R) MPI"]).then_some(Self::Hydra)
        }
    }
}

impl Launcher {
    /// Starts one unbound agent on each host, and goes on when one of them dies. `passed` names
    /// the variables that must reach them. ssh takes one host.
    pub fn agents(&self, shares: &[Share], passed: &[String]) -> Vec<String> {
        let own = match self.kind {
            // What makes Open MPI go on differs between its versions: see `settings`.
            Kind::OpenMpi => Vec::new(),
            Kind::Hydra => words(["-disable-auto-cleanup"]),
            Kind::Slurm => {
                let hosts: Vec<String> = shares.iter().map(|share| share.host.clone()).collect();
                let mut own = words([
                    "--ntasks-per-node=1",
                    "--mpi=none",
                    "--no-kill",
                    "--kill-on-bad-exit=0",
                    "--wait=0",
                ]);
                own.push(format!("--nodes={}", hosts.len()));
                own.push(format!("--nodelist={}", hostlist::compress(&hosts)));
                own
            }
            Kind::Ssh => words(["-T", "-o", "BatchMode=yes"]),
        };
        self.command(own, shares, passed)
    }

    /// Variables for the launcher of the agents. Each version of Open MPI ignores the others' names.
    pub fn settings(&self) -> &'static [(&'static str, &'static str)] {
        match self.kind {
            Kind::OpenMpi => &[
                ("OMPI_MCA_orte_enable_recovery", "1"),
                ("OMPI_MCA_orte_abort_on_non_zero_status", "0"),
                ("PRTE_MCA_state_base_recoverable", "1"),
                ("PRTE_MCA_state_base_error_non_zero_exit", "0"),
            ],
            _ => &[],
        }
    }

    /// Starts the ranks of one MPI job, numbered in the order of `shares`. `interface` is how
    /// srun talks to them: pmix or pmi2.
    pub fn ranks(
        &self,
        shares: &[Share],
        passed: &[String],
        interface: Option<&str>,
    ) -> Vec<String> {
        let mut own = Vec::new();
        if self.kind == Kind::Slurm {
            let each = shares.iter().flat_map(|share| vec![share.host.as_str(); share.count]);
            // From 23.11, Slurm refuses --nodes beside this distribution.
            own = words(["--distribution=arbitrary", "--kill-on-bad-exit=1"]);
            own.push(format!("--nodelist={}", each.collect::<Vec<_>>().join(",")));
            own.extend(interface.map(|interface| format!("--mpi={interface}")));
        }
        self.command(own, shares, passed)
    }

    fn command(&self, own: Vec<String>, shares: &[Share], passed: &[String]) -> Vec<String> {
        let mut all = vec![self.program.clone()];
        all.extend(own);
        match self.kind {
            Kind::OpenMpi => {
                all.extend(
                    rustix::process::geteuid().is_root().then(|| "--allow-run-as-root".into()),
                );
                all.extend(words(["--oversubscribe", "--bind-to", "none"]));
            }
            Kind::Hydra => {
                let hosts: Vec<&str> = shares.iter().map(|share| share.host.as_str()).collect();
                all.extend(words([
                    "-bind-to",
                    "none",
                    "-hosts",
                    &hosts.join(","),
                    "-ppn",
                    &shares[0].count.to_string(),
                ]));
            }
            Kind::Slurm => {
                all.extend(words([
                    "--overlap",
                    "--whole",
                    "--cpu-bind=none",
                    "--export=ALL",
                    "--job-name=benchplan",
                ]));
                all.push(format!(
                    "--ntasks={}",
                    shares.iter().map(|share| share.count).sum::<usize>()
                ));
            }
            Kind::Ssh => {}
        }
        all.extend(self.arguments.clone());
        // One context for each host, because only that fixes which rank mpirun puts where.
        let context = |share: &Share| {
            let Share { host, count, command } = share;
            let mut context = words(["-np", &count.to_string()]);
            if self.kind == Kind::OpenMpi {
                context.extend(words(["-host", &format!("{host}:{count}")]));
                context.extend(passed.iter().flat_map(|name| words(["-x", name])));
            }
            [context, command.clone()].concat()
        };
        match self.kind {
            Kind::OpenMpi | Kind::Hydra => {
                all.extend(shares.iter().map(context).collect::<Vec<_>>().join(&":".to_owned()))
            }
            Kind::Slurm => all.extend(shares[0].command.clone()),
            Kind::Ssh => {
                // A path or an argument holds no NUL, which is all that cannot be quoted.
                let quoted = shlex::try_join(shares[0].command.iter().map(String::as_str));
                all.extend([
                    shares[0].host.clone(),
                    format!("exec {}", quoted.unwrap_or_default()),
                ]);
            }
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(count: usize) -> Vec<Share> {
        let share =
            |host: &str| Share { host: host.into(), count, command: words(["/a b/bp", host]) };
        vec![share("n2"), share("n1")]
    }

    fn launcher(kind: Kind) -> Launcher {
        Launcher { kind, program: "go".into(), arguments: words(["--mine"]) }
    }

    #[test]
    fn each_launcher_keeps_the_hosts_in_order_and_the_users_arguments() {
        let line = |kind| launcher(kind).ranks(&shares(2), &words(["X"]), Some("pmix")).join(" ");
        assert!(line(Kind::OpenMpi).ends_with(
            "--mine -np 2 -host n2:2 -x X /a b/bp n2 : -np 2 -host n1:2 -x X /a b/bp n1"
        ));
        assert!(
            line(Kind::Hydra)
                .ends_with("-hosts n2,n1 -ppn 2 --mine -np 2 /a b/bp n2 : -np 2 /a b/bp n1")
        );
        assert!(line(Kind::Slurm).contains("--nodelist=n2,n2,n1,n1 --mpi=pmix"));
        assert!(!line(Kind::Slurm).contains("--nodes"));
    }

    #[test]
    fn ssh_gets_its_command_quoted() {
        let all = launcher(Kind::Ssh).agents(&shares(1)[..1], &[]);
        assert_eq!(all[all.len() - 3..], ["--mine", "n2", "exec '/a b/bp' n2"]);
    }
}
