//! The InfiniBand ports through which an HGX B200 or B300 board manages its NVSwitches.

use std::path::Path;

use crate::model::names::is_model;
use crate::model::{Nic, Node, Rate};

/// The bridge to the NVSwitches has four ports of 100 Gb/s.
const PORTS: usize = 4;
const PORT_RATE: Rate = Rate(100e9 / 8.0);

fn could_be_management(nic: &Nic) -> bool {
    nic.link_layer.as_deref() == Some("InfiniBand")
        && nic.rate.is_some_and(|rate| rate <= PORT_RATE)
}

/// Whether the card's vital product data (VPD) marks it as a management port. Only root can read
/// VPD.
pub fn is_marked(nic: &Nic, card: &Path) -> bool {
    let has_sw_mng = |data: Vec<u8>| data.windows(6).any(|bytes| bytes == b"SW_MNG");
    could_be_management(nic) && std::fs::read(card.join("vpd")).is_ok_and(has_sw_mng)
}

/// Marks the management ports without VPD: on such a board, they are exactly four slow ports of a
/// card model of their own. A NIC that has trained down has the model of a faster one.
pub fn recognise(node: &mut Node) {
    let has_management_ports =
        |model: &str| ["B100", "B200", "B300"].iter().any(|name| is_model(model, name));
    let is_known = node.nics.iter().any(|nic| nic.management);
    if is_known || !node.gpus.iter().any(|gpu| has_management_ports(&gpu.model)) {
        return;
    }
    let faster = node.nics.iter().filter(|nic| nic.rate > Some(PORT_RATE));
    let models_of_nics: Vec<String> = faster.filter_map(|nic| nic.model.clone()).collect();
    let is_management = |nic: &&mut Nic| {
        could_be_management(nic)
            && nic.model.as_ref().is_none_or(|own| !models_of_nics.contains(own))
    };
    let ports: Vec<&mut Nic> = node.nics.iter_mut().filter(is_management).collect();
    if ports.len() == PORTS {
        ports.into_iter().for_each(|port| port.management = true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Inventory;

    #[test]
    fn four_slow_ports_of_their_own_model_on_a_b200_board_are_not_nics() {
        let found = |gpu: &str, slow: usize, slow_model: &str| {
            let mut node = Inventory::sample(1, 8).nodes.remove(0);
            node.gpus.iter_mut().for_each(|own| own.model = gpu.into());
            node.nics.iter_mut().for_each(|nic| nic.model = Some("nic".into()));
            for nic in &mut node.nics[..slow] {
                (nic.rate, nic.model) = (Some(PORT_RATE), Some(slow_model.into()));
            }
            recognise(&mut node);
            node.nics.iter().filter(|nic| nic.management).count()
        };
        assert_eq!(found("NVIDIA B200", 4, "bridge"), 4);
        assert_eq!(found("NVIDIA B200", 4, "nic"), 0);
        assert_eq!(found("NVIDIA B200", 2, "bridge"), 0);
        assert_eq!(found("NVIDIA H200", 4, "bridge"), 0);
    }
}
