//! Parsers for flag values that several tools share.

use std::fmt::Display;
use std::str::FromStr;

/// Accepts a number from `low` to `high`, both included.
pub fn within<T>(low: T, high: T) -> impl Fn(&str) -> Result<T, String> + Clone
where
    T: FromStr + PartialOrd + Display + Copy,
{
    move |text| match text.parse() {
        Ok(number) if (low..=high).contains(&number) => Ok(number),
        _ => Err(format!("expected a number from {low} to {high}")),
    }
}

/// Accepts a rate above 0 and at most 1.
pub fn rate(text: &str) -> Result<f64, String> {
    let rate = within(0.0, 1.0)(text).ok().filter(|&rate| rate > 0.0);
    rate.ok_or_else(|| "expected a number above 0 and at most 1, such as 0.15".into())
}
