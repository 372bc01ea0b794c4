use std::str::FromStr;

pub const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut at = 1;
    while at < powers.len() {
        powers[at] = powers[at - 1] * 10;
        at += 1;
    }
    powers
};

/// A number in one normal form: `digits` × 10^`exponent`, with no zero at either end of `digits`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Digits {
    pub negative: bool,
    pub digits: Vec<u8>,
    pub exponent: i64,
}

impl Digits {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (negative, text) = split_sign(text);
        let (mantissa, exponent) = match text.iter().position(|byte| matches!(byte, b'e' | b'E')) {
            Some(at) => (&text[..at], str::from_utf8(&text[at + 1..]).ok()?.parse::<i32>().ok()?),
            None => (text, 0),
        };
        let point = mantissa.iter().position(|&byte| byte == b'.').unwrap_or(mantissa.len());
        let fraction = mantissa.get(point + 1..).unwrap_or_default();
        let mut digits = [&mantissa[..point], fraction].concat();
        if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
            return None;
        }
        let Some(last) = digits.iter().rposition(|&digit| digit != b'0') else { return Some(Self::default()) };
        let exponent = i64::from(exponent) + point as i64 - 1 - last as i64;
        digits.truncate(last + 1);
        digits.drain(..digits.iter().position(|&digit| digit != b'0')?);
        Some(Self { negative, digits, exponent })
    }

    /// Whether a decimal of this precision and scale holds the number.
    pub fn fits(&self, precision: u32, scale: i32) -> bool {
        let shift = self.exponent + i64::from(scale);
        self.digits.is_empty() || (shift >= 0 && self.digits.len() as i64 + shift <= precision.into())
    }

    /// One spelling for all numbers that are equal.
    pub fn write_normal(&self, out: &mut Vec<u8>) {
        out.extend(self.negative.then_some(b'-'));
        let whole = self.digits.len() as i64 + self.exponent;
        match self.exponent {
            _ if self.digits.is_empty() => out.push(b'0'),
            0..=40 => out.extend(self.digits.iter().chain(std::iter::repeat_n(&b'0', self.exponent as usize))),
            ..0 if whole > 0 => {
                out.extend([&self.digits[..whole as usize], b".", &self.digits[whole as usize..]].concat())
            }
            ..0 if whole > -4 => out.extend([b"0.", &b"000"[..-whole as usize], &self.digits[..]].concat()),
            exponent => out.extend(self.digits.iter().copied().chain(format!("e{exponent}").bytes())),
        }
    }
}

#[inline]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// The unscaled value of a number in its plainest spelling: no plus, no leading zero, no exponent, no
/// more decimals than `scale`, and at most 18 digits once it has that many.
#[inline(always)]
pub fn parse_plain(text: &[u8], scale: u8) -> Option<i64> {
    let (digits, decimals) = plain_digits(text, 18usize.checked_sub(scale.into())?)?;
    Some(digits * POWERS_OF_TEN[usize::from(scale).checked_sub(decimals)?] as i64)
}

/// The same for a decimal of any precision, as long as the text has at most 18 digits.
#[inline(always)]
pub fn parse_plain_decimal(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let (digits, decimals) = plain_digits(text, (precision - scale).into())?;
    Some(i128::from(digits) * POWERS_OF_TEN[usize::from(scale).checked_sub(decimals)?])
}

/// A plain number without its point, and how many digits follow that. At most `most_whole` precede it.
#[inline(always)]
fn plain_digits(text: &[u8], most_whole: usize) -> Option<(i64, usize)> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let mut value = 0i64;
    let mut digits = |text: &[u8]| {
        let leading = text.iter().map(|byte| byte.wrapping_sub(b'0')).take_while(|&digit| digit < 10);
        leading.inspect(|&digit| value = value.wrapping_mul(10).wrapping_add(digit.into())).count()
    };
    let whole = digits(unsigned);
    let decimals = match &unsigned[whole..] {
        [] => 0,
        [b'.', fraction @ ..] if !fraction.is_empty() && digits(fraction) == fraction.len() => fraction.len(),
        _ => return None,
    };
    if whole == 0 || whole > most_whole || whole + decimals > 18 || (unsigned[0] == b'0' && whole > 1) {
        return None;
    }
    Some((if unsigned.len() < text.len() { -value } else { value }, decimals))
}

pub(super) const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// The high bit of each byte that is more than 9.
#[inline(always)]
pub(super) fn non_digits(digits: u64) -> u64 {
    (digits.wrapping_add(0x7676_7676_7676_7676) | digits) & 0x8080_8080_8080_8080
}

/// Eight digits, the first in the lowest byte, as four numbers of two digits in 16 bits each.
#[inline(always)]
pub(super) fn digit_pairs(digits: u64) -> u64 {
    (digits * 10 + (digits >> 8)) & 0x00FF_00FF_00FF_00FF
}

/// Reads, with no loop, the numbers of up to eight bytes that have no sign and exactly a column's decimals. Most do.
#[derive(Clone, Copy)]
pub struct ShortNumbers {
    /// The word that spells zero, and in it the bits of the point and of what precedes that.
    zero: u64,
    point: u64,
    whole: u64,
    least_length: usize,
}

impl ShortNumbers {
    pub fn new(scale: u8) -> Self {
        let (least_length, shift) = (usize::from(scale) + 2, 8 * 7u8.saturating_sub(scale));
        match scale {
            0 => Self { zero: ZEROS, point: 0, whole: 0, least_length: 1 },
            _ => Self {
                zero: ZEROS ^ u64::from(b'0' ^ b'.') << shift,
                point: 0xFF << shift,
                whole: (1 << shift) - 1,
                least_length,
            },
        }
    }

    /// The unscaled value of `bytes[start..end]`.
    #[inline(always)]
    pub fn parse(self, bytes: &[u8], start: usize, end: usize) -> Option<i64> {
        let (length, word) = (end - start, u64::from_le_bytes(*bytes.get(..end)?.last_chunk()?));
        if length < self.least_length || length > 8 {
            return None;
        }
        let before = 64 - 8 * length;
        let own = (word ^ self.zero) >> before;
        let digits = own << before;
        if non_digits(digits) | digits & self.point != 0 || (own as u8 == 0) & (length > self.least_length) {
            return None;
        }
        let digits = (digits & self.whole) << 8 | digits & !self.whole;
        let fours = (digit_pairs(digits).wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
        Some((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64)
    }
}

/// The unscaled value of a decimal, if it needs no rounding and has no more than `precision` digits.
#[inline]
pub fn parse_decimal(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    parse_plain_decimal(text, precision, scale).or_else(|| parse_any_decimal(text, precision, scale))
}

fn parse_any_decimal(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    // A long number that needs no normal form is common enough to spare the allocation.
    let (negative, unsigned) = split_sign(text);
    let (whole, fraction) =
        memchr::memchr(b'.', unsigned).map_or((unsigned, &[][..]), |at| (&unsigned[..at], &unsigned[at + 1..]));
    let digits = || whole.iter().chain(fraction);
    if (1..=usize::from(precision - scale)).contains(&whole.len())
        && fraction.len() <= scale.into()
        && digits().all(u8::is_ascii_digit)
    {
        let value = digits().fold(0i128, |value, digit| value * 10 + i128::from(digit - b'0'))
            * POWERS_OF_TEN[usize::from(scale) - fraction.len()];
        return Some(if negative { -value } else { value });
    }
    let number = Digits::parse(text).filter(|number| number.fits(precision.into(), scale.into()))?;
    let value = number.digits.iter().fold(0i128, |value, digit| value * 10 + i128::from(digit - b'0'));
    let value = value * POWERS_OF_TEN[(number.exponent + i64::from(scale)) as usize];
    Some(if number.negative { -value } else { value })
}

/// NaN or an infinity, in any usual spelling.
pub fn is_special(text: &[u8]) -> bool {
    let word = split_sign(text).1;
    [&b"nan"[..], b"inf", b"infinity"].iter().any(|special| word.eq_ignore_ascii_case(special))
}

/// The float that `text` spells, if that float, printed to as many digits, is `text` again.
pub fn parse_float<F: Float>(text: &[u8]) -> Option<F> {
    let value: F = str::from_utf8(text).ok()?.parse().ok()?;
    let wide: f64 = value.into();
    if is_special(text) || (text.len() <= F::SAFE_DIGITS && (1e-30..1e30).contains(&wide.abs())) {
        return Some(value);
    }
    if !wide.is_finite() {
        return None;
    }
    let mut shortest = ryu::Buffer::new();
    let shortest = shortest.format_finite(value).as_bytes();
    let same = shortest == text || {
        let given = Digits::parse(text)?;
        let printed = || format!("{wide:.*e}", given.digits.len().clamp(1, 800) - 1);
        Digits::parse(shortest)? == given || Digits::parse(printed().as_bytes())? == given
    };
    same.then_some(value)
}

/// The nearest float to a decimal of at most 15 digits, from which the decimal comes back.
#[inline]
pub fn short_decimal_as_float(unscaled: i128, scale: u8) -> Option<f64> {
    // Both are exact as floats, so their quotient is rounded only once.
    (unscaled.abs() < POWERS_OF_TEN[f64::SAFE_DIGITS] && scale <= 18)
        .then(|| unscaled as i64 as f64 / POWERS_OF_TEN[usize::from(scale)] as i64 as f64)
}

/// Whether a 64-bit integer or float gives this number back.
pub fn is_machine_number(text: &[u8]) -> bool {
    let is_integer = || str::from_utf8(text).is_ok_and(|text| text.parse::<i64>().is_ok());
    let is_float = || {
        let value = parse_float::<f64>(text).filter(|value| value.is_finite());
        value.is_some_and(|value| {
            Digits::parse(ryu::Buffer::new().format_finite(value).as_bytes()) == Digits::parse(text)
        })
    };
    (text.len() <= f64::SAFE_DIGITS && text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-')))
        || is_integer()
        || is_float()
}

pub trait Float: ryu::Float + FromStr + Into<f64> {
    /// Every decimal of this many digits survives a trip through the type.
    const SAFE_DIGITS: usize;
}

impl Float for f32 {
    const SAFE_DIGITS: usize = 6;
}

impl Float for f64 {
    const SAFE_DIGITS: usize = 15;
}

#[inline]
pub fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

pub fn write_float<F: Float>(value: F, out: &mut Vec<u8>) {
    match ryu::Buffer::new().format(value) {
        "inf" => out.extend_from_slice(b"Infinity"),
        "-inf" => out.extend_from_slice(b"-Infinity"),
        text => match text.split_once('e') {
            // With its sign, an exponent cannot be taken for part of a code.
            Some((digits, exponent)) if !exponent.starts_with('-') => {
                out.extend([digits, "e+", exponent].concat().bytes())
            }
            _ => out.extend_from_slice(text.as_bytes()),
        },
    }
}

/// As Java prints a finite float: `1.0`, `0.001`, `1.0E-4`, `1.0E7`.
pub fn write_java_float<F: Float>(value: F, out: &mut Vec<u8>) {
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format(value);
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with('-')));
    let (mantissa, exponent) = unsigned.split_once('e').unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let significant = digits.trim_matches('0');
    let zeros = digits.len() - digits.trim_start_matches('0').len();
    let power = exponent.parse().unwrap_or(0) + whole.len() as i32 - 1 - zeros as i32;
    match significant.split_at_checked(1) {
        Some((first, rest)) if !(-3..7).contains(&power) => {
            out.extend(format!("{sign}{first}.{rest:0<1}E{power}").bytes())
        }
        _ => write_float(value, out),
    }
}

pub fn write_decimal(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(unscaled.unsigned_abs()) {
        Ok(small) => buffer.format(small).as_bytes(),
        Err(_) => buffer.format(unscaled.unsigned_abs()).as_bytes(),
    };
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale.into()));
    if unscaled < 0 {
        out.push(b'-');
    }
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + usize::from(scale) - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_are_exact_or_refused() {
        for (text, expected) in [
            ("1.5", Some(150)),
            ("-.5", Some(-50)),
            ("1.500", Some(150)),
            ("15e-1", Some(150)),
            ("0.000", Some(0)),
            ("999.99", Some(99_999)),
            ("1000", None),
            ("1.505", None),
            ("1.2.3", None),
            (".", None),
            ("", None),
            ("1e999999999", None),
        ] {
            assert_eq!(parse_decimal(text.as_bytes(), 5, 2), expected, "{text}");
        }
    }

    #[test]
    fn decimals_come_back_from_their_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bound = POWERS_OF_TEN[random.usize(1..=38)];
            let (value, scale, mut text) = (random.i128(1 - bound..bound), random.u8(..=38), Vec::new());
            write_decimal(value, scale, &mut text);
            assert_eq!(parse_decimal(&text, 38, scale), Some(value));
        }
    }

    #[test]
    fn a_word_reads_as_its_bytes_do() {
        let (mut random, mut read) = (fastrand::Rng::with_seed(2), [0; 8]);
        for _ in 0..200_000 {
            let text: Vec<u8> = (0..18).map(|_| b"0001234567899999..-,/:\xFF"[random.usize(..23)]).collect();
            let (start, scale) = (random.usize(8..=18), random.u8(..8));
            if let Some(value) = ShortNumbers::new(scale).parse(&text, start, 18) {
                assert_eq!(Some(value), parse_plain(&text[start..], scale), "{text:?} {start} {scale}");
                read[usize::from(scale)] += 1;
            }
        }
        assert!(read[..7].iter().all(|&count| count > 0), "{read:?}");
    }

    #[test]
    fn floats_never_round() {
        assert_eq!(parse_float::<f64>(b"0.1"), Some(0.1));
        assert_eq!(parse_float::<f64>(b"0.10000000000000001"), Some(0.1));
        assert_eq!(parse_float::<f64>(b"9007199254740993"), None);
        assert_eq!(parse_float::<f64>(b"1e400"), None);
        assert_eq!(parse_float::<f64>(b"1e-400"), None);
        assert_eq!(parse_float::<f32>(b"16777217"), None);
    }
}
