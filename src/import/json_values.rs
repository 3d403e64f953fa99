//! Reading values out of the tools' JSON.

use serde_json::Value;

/// A number, which some of the tools write in quotes.
pub fn number(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (0.0..1e30).contains(&number).then_some(number)
}

/// A count or a size, within the bound of `text::whole`.
pub fn whole(value: &Value) -> Option<u64> {
    number(value)
        .filter(|number| number.fract() == 0.0 && *number < 2e14)
        .map(|number| number as u64)
}

/// The items of a list, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
