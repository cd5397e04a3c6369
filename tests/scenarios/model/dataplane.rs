//! A stand-in for what Felix does to the kernel for WireGuard and nftables, and for `nft` and
//! `iptables-restore`.

use calico_charm::host::Command;
use serde_json::{Value, json};

use super::machine::WIREGUARD_MODULE;
use super::programs::Exit;
use super::{State, Unit};

const DEVICE: &str = "/sys/class/net/wireguard.cali/mtu";
pub const FELIX_CHAIN: &str = "nft filter cali-FORWARD";

impl State {
    /// Like Felix before v3.31, it leaves the rules of the mode that it was in.
    pub(super) fn run_dataplanes(&mut self) {
        for unit in Vec::from_iter(self.machines.keys().copied()) {
            let agent = self.agent_on(unit).filter(|agent| agent.ready);
            let Some(store) = agent.and_then(|agent| self.store_of(agent)) else {
                continue;
            };
            let [encrypts, nftables] = [
                ("wireguardEnabled", json!(true)),
                ("nftablesMode", json!("Enabled")),
            ]
            .map(|(name, on)| self.felix_setting(unit, name) == on);
            let (name, machine) = (self.calico_name(unit), self.machine(unit));
            if nftables || machine.felix_mode.is_some() {
                match machine.felix_mode.replace(nftables) == Some(nftables) {
                    true => {}
                    false if nftables => machine.has_nft_table = true,
                    false => drop(machine.chains.insert(FELIX_CHAIN)),
                }
            }
            let encrypts = encrypts && machine.file(WIREGUARD_MODULE).is_some();
            if encrypts != machine.file(DEVICE).is_some() {
                match encrypts {
                    true => machine.put(DEVICE, b"1440", 0o444),
                    false => machine.remove(DEVICE),
                }
                let key = if encrypts {
                    json!("a-public-key")
                } else {
                    Value::Null
                };
                // The agent takes the address from a pool. Here it only has to be the node's own.
                let address =
                    encrypts.then(|| json!({"interfaceIPv4Address": format!("198.18.0.{unit}")}));
                let status =
                    json!({"status": {"wireguardPublicKey": key}, "spec": {"wireguard": address}});
                self.edit_calico(store, |calico| calico.save("Node", &name, &status));
            }
        }
    }

    pub(super) fn nft(&mut self, unit: Unit, command: &Command) -> Exit {
        let has_table = &mut self.machine(unit).has_nft_table;
        match Vec::from_iter(command.args.iter().map(String::as_str))[..] {
            ["list", "tables"] => Ok(format!(
                "table ip filter\n{}",
                "table ip calico\n".repeat((*has_table).into())
            )),
            ["delete", "table", "ip", "calico"] if std::mem::take(has_table) => Ok(String::new()),
            _ => Err("No such file or directory".into()),
        }
    }

    pub(super) fn iptables_save(&mut self, unit: Unit, command: &Command) -> Exit {
        let backend = command.program.split('-').nth(1).unwrap_or_default();
        let mut tables = vec!["filter", "mangle"];
        tables.retain(|table| command.args.last().is_none_or(|asked| asked == table));
        let print = |table: &&str| {
            let chains = self.machines[&unit].chains.iter();
            let names =
                chains.filter_map(|chain| chain.strip_prefix(&format!("{backend} {table} ")));
            format!(
                "*{table}\n{}COMMIT\n",
                String::from_iter(names.map(|name| format!(":{name} - [0:0]\n")))
            )
        };
        Ok(tables.iter().map(print).collect())
    }

    /// Only the deletion of chains.
    pub(super) fn iptables_restore(&mut self, unit: Unit, command: &Command) -> Exit {
        assert!(
            command.args.contains(&"--noflush".into()),
            "it would flush every table"
        );
        let (backend, mut table) = (command.program.split('-').nth(1).unwrap_or_default(), "");
        let script = String::from_utf8(command.stdin.clone().unwrap_or_default()).unwrap();
        for line in script.lines() {
            table = line.strip_prefix('*').unwrap_or(table);
            if let Some(chain) = line.strip_prefix("-X ")
                && !self
                    .machine(unit)
                    .chains
                    .remove(&*format!("{backend} {table} {chain}"))
            {
                return Err("No chain/target/match by that name".into());
            }
        }
        Ok(String::new())
    }
}
