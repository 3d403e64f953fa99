//! What only NVML knows of a GPU. All of it is optional: a run goes on without NVML.

use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::NVML_FI_DEV_NVLINK_LINK_COUNT;
use nvml_wrapper::{Device, Nvml};

use crate::model::{Bytes, Node, Nvlinks, Rate};

const SUCCESS: u32 = 0;
/// `NVML_NVLINK_DEVICE_TYPE_SWITCH`.
const SWITCH: u32 = 2;
/// `NVML_GPU_FABRIC_STATE_COMPLETED`.
const REGISTERED: u8 = 3;
/// More NVLinks than any GPU has.
const MAX_LINKS: u32 = 64;

/// Adds the driver's version, and each GPU's serial number, firmware, free memory and NVLinks.
pub fn complete(node: &mut Node) {
    let Ok(nvml) = Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init() else { return };
    node.driver = nvml.sys_driver_version().ok();
    let bus_ids: Vec<String> = node.gpus.iter().map(|gpu| gpu.bus_id.clone()).collect();
    for gpu in &mut node.gpus {
        let Ok(device) = nvml.device_by_uuid(gpu.uuid.as_str()) else { continue };
        gpu.serial = device.serial().ok();
        gpu.firmware = device.vbios_version().ok();
        gpu.free_memory = device.memory_info().ok().map(|memory| Bytes(memory.free));
        gpu.nvlinks = link_count(&device).map(|total| nvlinks(&device, total, &bus_ids));
        let joined =
            gpu.nvlinks.as_ref().filter(|links| links.up > 0 || !takes_bridges(&gpu.model));
        let total = joined.and_then(|links| links.total);
        gpu.nvlink_bandwidth =
            total.map(|total| Rate(f64::from(total) * link_rate(gpu.capability)));
        node.nvlink_domain = node.nvlink_domain.take().or_else(|| domain(&device));
    }
}

/// A card lists its NVLinks with or without bridges on them. A module's are wired, so if they are
/// all down, that is a fault which must not lower its peak.
fn takes_bridges(model: &str) -> bool {
    let model = model.to_uppercase();
    model.split([' ', '-']).any(|word| ["PCIE", "NVL", "RTX", "A30", "A40"].contains(&word))
}

fn link_count(device: &Device) -> Option<u32> {
    let fields = device.field_values_for(&[FieldId(NVML_FI_DEV_NVLINK_LINK_COUNT)]).ok()?;
    match fields.into_iter().next()?.ok()?.value {
        Ok(SampleValue::U32(links @ 1..=MAX_LINKS)) => Some(links),
        _ => None,
    }
}

/// Which of a GPU's links are up, and where they end. `gpus` are the node's GPUs' bus ids.
fn nvlinks(device: &Device, total: u32, gpus: &[String]) -> Nvlinks {
    let mut links = Nvlinks { total: Some(total), ..Nvlinks::default() };
    for link in (0..total).map(|link| device.link_wrapper_for(link)) {
        if !link.is_active().unwrap_or(false) {
            continue;
        }
        links.up += 1;
        if ends_at_a_switch(device, link.link()) {
            links.to_switches += 1;
        } else if let Ok(far) = link.remote_pci_info() {
            let bus_id = format!("{:04x}:{:02x}:{:02x}.0", far.domain, far.bus, far.device);
            if let Some(peer) = gpus.iter().position(|own| *own == bus_id) {
                links.to_gpus.resize(gpus.len(), 0);
                links.to_gpus[peer] += 1;
            }
        }
    }
    links
}

/// The wrapper's `remote_device_type` has NVML write into a temporary, and always says "unknown".
fn ends_at_a_switch(device: &Device, link: u32) -> bool {
    let Ok(call) = &device.nvml().lib().nvmlDeviceGetNvLinkRemoteDeviceType else { return false };
    let mut kind = 0;
    // SAFETY: the handle lives as long as `device`, and the call writes one integer.
    unsafe { call(device.handle(), link, &mut kind) == SUCCESS && kind == SWITCH }
}

/// The cluster and the clique. A GPU whose NVLinks stay in its node has a cluster id of zeros.
fn domain(device: &Device) -> Option<String> {
    let call = device.nvml().lib().nvmlDeviceGetGpuFabricInfo.as_ref().ok()?;
    // SAFETY: the handle lives as long as `device`. The struct, which the call fills, holds only
    // integers, for which zero is valid.
    let (result, fabric) = unsafe {
        let mut fabric = std::mem::zeroed();
        (call(device.handle(), &mut fabric), fabric)
    };
    let is_registered = result == SUCCESS && fabric.state == REGISTERED && fabric.status == SUCCESS;
    (is_registered && fabric.clusterUuid != [0; 16])
        .then(|| format!("{}.{}", hex::encode(fabric.clusterUuid), fabric.cliqueId))
}

/// One direction of one NVLink. NVML gives a speed only for links that are up, and a link that is
/// down must not lower the peak.
fn link_rate(capability: u32) -> f64 {
    if capability >= 100 { 50e9 } else { 25e9 }
}

/// The sum of the counter `field` over a GPU's first `links` NVLinks, if any of them has it. The
/// wrapper cannot ask for a field of one link.
pub fn sum_over_links(device: &Device, field: u32, links: u32) -> Option<u64> {
    /// `nvmlFieldValue_t`. A 32-bit value leaves the upper half at zero.
    #[repr(C)]
    #[derive(Default)]
    struct Field {
        id: u32,
        link: u32,
        times: [i64; 2],
        kind: u32,
        status: u32,
        value: u64,
    }
    let call = device.nvml().lib().nvmlDeviceGetFieldValues.as_ref().ok()?;
    let mut fields: Vec<Field> =
        (0..links).map(|link| Field { id: field, link, ..Field::default() }).collect();
    // SAFETY: the handle lives as long as `device`. The call fills `links` fields, which have
    // NVML's layout and hold only integers.
    let status = unsafe { call(device.handle(), links as i32, fields.as_mut_ptr().cast()) };
    let read = fields.iter().filter(|field| status == SUCCESS && field.status == SUCCESS);
    read.map(|field| field.value).reduce(u64::saturating_add)
}

#[cfg(test)]
mod tests {
    #[test]
    fn cards_are_told_from_modules() {
        for card in ["NVIDIA A100-PCIE-40GB", "NVIDIA A100 80GB PCIe", "NVIDIA H200 NVL"] {
            assert!(super::takes_bridges(card), "{card}");
        }
        for module in
            ["NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3", "NVIDIA H200", "NVIDIA GB200"]
        {
            assert!(!super::takes_bridges(module), "{module}");
        }
    }
}
