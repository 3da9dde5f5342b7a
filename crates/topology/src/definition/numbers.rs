//! Finding integers that would lose digits as JSON values.

/// Returns the first integer in JSON text that does not fit in 64 bits.
pub fn rounded_integer(json: &str) -> Option<&str> {
    let (mut in_string, mut is_escaped) = (false, false);
    let mut numbers = json.split(|character: char| {
        in_string ^= character == '"' && !is_escaped;
        is_escaped = in_string && character == '\\' && !is_escaped;
        in_string || !matches!(character, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')
    });
    numbers.find(|number| {
        let digits = number.strip_prefix('-').unwrap_or(number);
        !digits.is_empty()
            && digits.bytes().all(|byte| byte.is_ascii_digit())
            && number.parse::<i64>().is_err()
            && number.parse::<u64>().is_err()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_integer_past_64_bits_outside_a_string_is_found() {
        let exact = r#"[18446744073709551615, -9223372036854775808, 6.02e23, 0.12345678901234567890123,
            "\"12345678901234567890123", "\\", true]"#;
        assert_eq!(rounded_integer(exact), None);
        assert_eq!(rounded_integer(r#"{"\\":18446744073709551616}"#), Some("18446744073709551616"));
        assert_eq!(rounded_integer("-9223372036854775809"), Some("-9223372036854775809"));
    }
}
