//! Reading the elements that the XML of NCCL and of hwloc have in common.

use std::str::FromStr;

use crate::model::CpuList;
use crate::model::names::clip;

pub type Element<'a> = roxmltree::Node<'a, 'a>;

/// The most bridges above a device that are read.
pub const MAX_BRIDGES: usize = 32;

pub fn children<'a>(element: Element<'a>, tag: &'a str) -> impl Iterator<Item = Element<'a>> {
    element.children().filter(move |child| child.has_tag_name(tag))
}

/// A complaint about an element, with its line.
pub fn wrong(element: Element, what: impl std::fmt::Display) -> String {
    format!("line {}: {what}", element.document().text_pos_at(element.range().start).row)
}

/// An attribute that may be absent or empty, but not anything else than a number.
pub fn number<T: FromStr>(element: Element, name: &str) -> Result<Option<T>, String> {
    let Some(text) = element.attribute(name).map(str::trim).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let invalid =
        || wrong(element, format!("`{name}` is `{}`, not a number that fits", clip(text, 40)));
    text.parse().map(Some).map_err(|_| invalid())
}

/// A mask of CPUs, in words of 32 bits with the highest first. hwloc leaves words of zero empty.
pub fn mask(element: Element, name: &str) -> Result<CpuList, String> {
    const MAX_WORDS: usize = 256;
    let text = element.attribute(name).unwrap_or("");
    let invalid =
        || wrong(element, format!("`{name}` is `{}`, not a mask of CPUs", clip(text, 40)));
    let mut cpus = Vec::new();
    for (at, word) in text.rsplit(',').enumerate() {
        let bits = match word.trim().trim_start_matches("0x") {
            _ if at >= MAX_WORDS => return Err(invalid()),
            "" => 0,
            digits => u32::from_str_radix(digits, 16).map_err(|_| invalid())?,
        };
        cpus.extend((0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| at as u32 * 32 + bit));
    }
    Ok(cpus.into_iter().collect())
}

/// The driver's name for a GPU, by its PCI vendor and device id.
pub fn gpu_model(vendor: &str, device: &str) -> Option<&'static str> {
    let plain = |id: &str| id.trim_start_matches("0x").to_lowercase();
    if plain(vendor) != "10de" {
        return None;
    }
    Some(match plain(device).as_str() {
        "1db1" => "Tesla V100-SXM2-16GB",
        "1db5" => "Tesla V100-SXM2-32GB",
        "1db8" => "Tesla V100-SXM3-32GB",
        "20b0" => "NVIDIA A100-SXM4-40GB",
        "20b2" => "NVIDIA A100-SXM4-80GB",
        "20b5" => "NVIDIA A100 80GB PCIe",
        "2321" => "NVIDIA H100 NVL",
        "2330" => "NVIDIA H100 80GB HBM3",
        "2331" => "NVIDIA H100 PCIe",
        "2335" => "NVIDIA H200",
        "233b" => "NVIDIA H200 NVL",
        "2901" => "NVIDIA B200",
        _ => return None,
    })
}
