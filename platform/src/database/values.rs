//! What both databases share of turning values into parameters, and back.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use runcell_sdk::schema;
use serde_json::Value;

/// The bytes of a `Uint8Array`, or of the `{base64, size}` that a result shows for one.
pub fn bytes_of(value: &Value) -> Option<Vec<u8>> {
    let shown = || {
        let fields = value.as_object().filter(|fields| fields.len() == 2)?;
        let bytes = BASE64_STANDARD
            .decode(fields.get("base64")?.as_str()?)
            .ok()?;
        (*fields.get("size")? == bytes.len()).then_some(bytes)
    };
    schema::tagged_bytes(value).or_else(shown)
}

/// The double nearest to a decimal number, if that is another number.
pub fn rounded(decimal: &str) -> Option<f64> {
    let digits = |text: &str| text.replace(['-', '.'], "").trim_matches('0').to_owned();
    let is_decimal = decimal
        .bytes()
        .all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
    let double: f64 = is_decimal.then(|| decimal.parse().ok())??;
    (digits(&double.to_string()) != digits(decimal)).then_some(double)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_digits_that_a_double_lacks_count_as_rounded() {
        for exact in [
            "0",
            "-19.990000000000000000",
            "0.1",
            "1200",
            "0.30000000000000004",
            "NaN",
            "1-2",
            "",
        ] {
            assert_eq!(rounded(exact), None, "{exact}");
        }
        assert_eq!(rounded("1234.567890123456789012"), Some(1234.567890123457));
        assert_eq!(rounded("9007199254740993"), Some(9007199254740992.0));
    }
}
