//! Numbers. They are doubles as in jq, except that integers are computed exactly, and that a number
//! which nothing has computed keeps its digits.

use std::cmp::Ordering;
use std::io::Write;
use std::rc::Rc;

use jaq_core::ops::Math;
use num_bigint::BigInt;

use super::list::List;
use super::utf8;
use crate::json;
use crate::program::meter::{self, Stopped};

/// A longer integer keeps its digits too, but is computed as a double.
const MAX_EXACT_DIGITS: usize = 1000;

/// No digit past these can change which double is the nearest.
const SIGNIFICANT_DIGITS: usize = 800;

#[derive(Clone)]
pub enum Number {
    /// A computed zero is a `Float`, since jq negates that to `-0` but a written zero to `0`.
    Integer(i64),
    Float(f64),
    Literal(Rc<Literal>),
}

/// A number whose digits neither an `i64` nor a double would write again.
pub struct Literal {
    pub float: f64,
    /// This is a number in JSON.
    pub text: List<u8>,
}

/// The parts of a number that is written in decimal.
struct Decimal {
    is_negative: bool,
    /// These have no leading zero, so zero has none at all.
    digits: List<u8>,
    /// The power of ten of the last digit.
    exponent: i64,
}

impl Number {
    /// Reads a number that is valid in JSON.
    #[inline]
    pub fn from_json(text: &[u8]) -> Self {
        Self::from_short_json(text).unwrap_or_else(|| {
            // A run that has been stopped has no use for the number.
            Self::literal(List::copy_of(text).unwrap_or_default())
        })
    }

    /// Reads the common numbers, which an `i64` or a double writes again as they are.
    #[inline]
    fn from_short_json(text: &[u8]) -> Option<Self> {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        let (sign, mut whole, mut dot) = (if text[0] == b'-' { -1 } else { 1 }, 0, None);
        if unsigned.len() > 18 {
            return None;
        }
        for (at, &byte) in unsigned.iter().enumerate() {
            match byte {
                b'0'..=b'9' => whole = 10 * whole + i64::from(byte - b'0'),
                b'.' => dot = Some(at),
                _ => return None,
            }
        }
        let Some(dot) = dot else { return (text != b"-0").then_some(Self::Integer(sign * whole)) };

        // With up to 15 digits, both sides of the division are exact, so it rounds correctly.
        let scale = 10i64.pow((unsigned.len() - dot - 1) as u32) as f64;
        let is_shortest =
            unsigned.len() <= 16 && !text.ends_with(b"0") && !unsigned.starts_with(b"0.0000");
        is_shortest.then(|| Self::Float((sign * whole) as f64 / scale))
    }

    fn literal(text: List<u8>) -> Self {
        let short =
            text.get(..SIGNIFICANT_DIGITS).is_none().then(|| std::str::from_utf8(&text).ok());
        let float = short.flatten().and_then(|it| it.parse().ok());
        let float = float.or_else(|| Some(Decimal::parse(&text)?.to_float())).unwrap_or(f64::NAN);
        meter::spend(2 + text.len().min(SIGNIFICANT_DIGITS) / 8);
        Self::Literal(Rc::new(Literal { float, text }))
    }

    /// Reads a number in any spelling that jq accepts, such as `+1`, `.5` or `nan`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (sign, word) = split_sign(text);
        let is = |words: &[&str]| words.iter().any(|it| word.eq_ignore_ascii_case(it.as_bytes()));
        if is(&["nan", "snan"]) {
            return Some(Self::Float(f64::NAN));
        } else if is(&["inf", "infinity"]) {
            return Some(Self::Float(sign as f64 * f64::INFINITY));
        }
        let (decimal, mut text) = (Decimal::parse(text)?, List::new());
        decimal.write(&mut text).ok()?;
        Some(Self::from_short_json(&text).unwrap_or_else(|| Self::literal(text)))
    }

    #[inline]
    pub fn computed(integer: i64) -> Self {
        if integer == 0 { Self::Float(0.0) } else { Self::Integer(integer) }
    }

    #[inline]
    pub fn to_float(&self) -> f64 {
        match self {
            Self::Integer(integer) => *integer as f64,
            Self::Float(float) => *float,
            Self::Literal(literal) => literal.float,
        }
    }

    fn to_big_integer(&self) -> Option<BigInt> {
        match self {
            Self::Integer(integer) => Some((*integer).into()),
            Self::Float(float) => (*float == 0.0).then_some(BigInt::ZERO),
            Self::Literal(literal) if literal.text.len() <= MAX_EXACT_DIGITS => {
                meter::spend(4 + literal.text.len());
                BigInt::parse_bytes(&literal.text, 10)
            }
            Self::Literal(_) => None,
        }
    }

    /// Returns `None` for a division by zero.
    #[inline]
    pub fn calculate(&self, operator: Math, other: &Self) -> Option<Self> {
        if let (&Self::Integer(one), &Self::Integer(other)) = (self, other) {
            let exact = match operator {
                Math::Add => one.checked_add(other),
                Math::Sub => one.checked_sub(other),
                Math::Mul => one.checked_mul(other).filter(|&product| product != 0),
                Math::Div => return (other != 0).then(|| Self::Float(one as f64 / other as f64)),
                Math::Rem => one.checked_rem(other),
            };
            if let Some(exact) = exact {
                return Some(Self::computed(exact));
            }
        }

        let (one, divisor) = (self.to_float(), other.to_float());
        let float = match operator {
            Math::Div => return (divisor != 0.0).then_some(Self::Float(one / divisor)),
            Math::Rem if one.is_nan() || divisor.is_nan() => f64::NAN,
            Math::Rem if divisor as i64 == 0 => return None,
            Math::Rem => (one as i64).wrapping_rem(divisor as i64) as f64,
            _ => operator.run(one, divisor),
        };

        let is_small = [one, divisor, float].iter().all(|it| it.abs() < (1u64 << 53) as f64);
        Some(match (self, other) {
            // Sums often begin with a computed zero, and must stay exact when they grow.
            (Self::Float(0.0), Self::Integer(_)) | (Self::Integer(_), Self::Float(0.0))
                if is_small && float != 0.0 =>
            {
                Self::Integer(float as i64)
            }
            _ if is_small => Self::Float(float),
            _ => self.calculate_exactly(operator, other).unwrap_or(Self::Float(float)),
        })
    }

    #[cold]
    fn calculate_exactly(&self, operator: Math, other: &Self) -> Option<Self> {
        let text = operator.run(self.to_big_integer()?, other.to_big_integer()?).to_string();
        match text.as_str() {
            // The double has the sign of a product's zero.
            "0" => (operator == Math::Rem).then_some(Self::computed(0)),
            _ => (text.len() <= MAX_EXACT_DIGITS).then(|| Self::from_json(text.as_bytes())),
        }
    }

    pub fn negate(&self) -> Result<Self, Stopped> {
        Ok(match self {
            Self::Integer(i64::MIN) => {
                Self::from_json(i64::MIN.unsigned_abs().to_string().as_bytes())
            }
            Self::Integer(integer) => Self::Integer(-integer),
            Self::Float(float) => Self::Float(-float),
            Self::Literal(literal) => {
                let (sign, unsigned) = split_sign(&literal.text);
                let is_zero = literal.float == 0.0
                    && Decimal::parse(unsigned).is_some_and(|it| it.digits.is_empty());
                let mut text = List::new();
                text.extend(if sign < 0 || is_zero { b"" } else { b"-" })?;
                text.extend(unsigned)?;
                let float = if is_zero { 0.0 } else { -literal.float };
                Self::Literal(Rc::new(Literal { float, text }))
            }
        })
    }

    /// As in jq, NaN is less than every number, and even than itself.
    #[inline]
    pub fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Integer(one), Self::Integer(other)) => one.cmp(other),
            _ => match self.to_float().partial_cmp(&other.to_float()) {
                Some(Ordering::Equal) => match self.to_decimal(other).zip(other.to_decimal(self)) {
                    Some((one, other)) => one.compare(&other),
                    None => Ordering::Equal,
                },
                Some(order) => order,
                None if self.to_float().is_nan() => Ordering::Less,
                None => Ordering::Greater,
            },
        }
    }

    /// Returns the digits, if both this number and `other` have exact ones.
    fn to_decimal(&self, other: &Self) -> Option<Decimal> {
        match (self, other) {
            (Self::Float(_), _) | (_, Self::Float(_)) => None,
            (Self::Integer(integer), _) => {
                Decimal::parse(itoa::Buffer::new().format(*integer).as_bytes())
            }
            (Self::Literal(literal), _) => Decimal::parse(&literal.text),
        }
    }

    /// Appends the number as jq writes it.
    pub fn write(&self, out: &mut List<u8>) -> Result<(), Stopped> {
        match self {
            Self::Integer(integer) => out.extend(itoa::Buffer::new().format(*integer).as_bytes()),
            Self::Float(float) => out.append(32, |out| write_float(out, *float)),
            Self::Literal(literal) => Decimal::parse(&literal.text).ok_or(Stopped)?.write(out),
        }
    }
}

fn split_sign(text: &[u8]) -> (i64, &[u8]) {
    match text {
        [b'-', rest @ ..] => (-1, rest),
        [b'+', rest @ ..] | rest => (1, rest),
    }
}

fn write_float(out: &mut Vec<u8>, float: f64) {
    let size = float.abs();
    if float.is_nan() {
        out.extend(b"null");
    } else if size < 1e16 && size.fract() == 0.0 {
        out.extend(float.is_sign_negative().then_some(b'-'));
        out.extend(itoa::Buffer::new().format(size as u64).bytes());
    } else if (1e-4..1e16).contains(&size) {
        json::write(out, &float);
    } else {
        let text = format!("{:e}", float.clamp(f64::MIN, f64::MAX));
        let (mantissa, power) = text.split_once('e').expect("the format has an exponent");
        let power: i32 = power.parse().expect("an exponent is an integer");
        let fraction = mantissa.split_once('.').map_or(0, |(_, it)| it.len() as i32);
        // jq writes up to 15 zeros after the digits.
        let written = match usize::try_from(power - fraction) {
            Ok(zeros @ ..=15) => write!(out, "{}{}", mantissa.replace('.', ""), "0".repeat(zeros)),
            _ => write!(out, "{mantissa}e{power:+03}"),
        };
        written.expect("text is written into memory");
    }
}

impl Decimal {
    fn parse(text: &[u8]) -> Option<Self> {
        let (sign, text) = split_sign(text);
        let (mut digits, mut exponent, mut has_dot, mut has_digit) =
            (List::new(), 0i64, false, false);
        let mut characters = utf8::chars(text);

        for (at, character) in characters.by_ref() {
            match character {
                '0'..='9' => {
                    (has_digit, exponent) = (true, exponent - i64::from(has_dot));
                    if character != '0' || !digits.is_empty() {
                        digits.push(character as u8).ok()?;
                    }
                }
                '.' if !has_dot => has_dot = true,
                'e' | 'E' => {
                    let (sign, power) = split_sign(&text[at + 1..]);
                    let add = |sum: i64, (_, digit): (_, char)| {
                        Some((10 * sum + i64::from(digit.to_digit(10)?)).min(1 << 50))
                    };
                    exponent +=
                        sign * utf8::chars(power).try_fold(0, add).filter(|_| !power.is_empty())?;
                    break;
                }
                _ => return None,
            }
        }
        has_digit.then_some(Self { is_negative: sign < 0, digits, exponent })
    }

    /// The power of ten of the first digit.
    fn magnitude(&self) -> i64 {
        self.exponent + self.digits.len().max(1) as i64 - 1
    }

    fn to_float(&self) -> f64 {
        let digits =
            String::from_utf8_lossy(&self.digits[..self.digits.len().min(SIGNIFICANT_DIGITS)]);
        let sign = if self.is_negative { "-" } else { "" };
        format!("{sign}0.{digits}e{}", self.magnitude() + 1).parse().unwrap_or(f64::NAN)
    }

    fn compare(&self, other: &Self) -> Ordering {
        let sign =
            |it: &Self| if it.is_negative { -1 } else { 1 } * i8::from(!it.digits.is_empty());
        let shared = self.digits.len().min(other.digits.len());
        let has_more = |it: &Self| utf8::chars(&it.digits[shared..]).any(|(_, digit)| digit != '0');
        let sizes = (self.magnitude().cmp(&other.magnitude()))
            .then_with(|| utf8::compare(&self.digits[..shared], &other.digits[..shared]))
            .then_with(|| has_more(self).cmp(&has_more(other)));
        match (sign(self), sign(other)) {
            (1, 1) => sizes,
            (-1, -1) => sizes.reverse(),
            (one, other) => one.cmp(&other),
        }
    }

    /// Appends the number in the General Decimal Arithmetic specification's scientific form.
    fn write(&self, out: &mut List<u8>) -> Result<(), Stopped> {
        let (digits, magnitude) =
            (if self.digits.is_empty() { b"0" } else { &*self.digits }, self.magnitude());
        let is_plain = self.exponent <= 0 && magnitude >= -6;
        let (whole, fraction) =
            digits.split_at(if is_plain { (magnitude + 1).max(0) as usize } else { 1 });

        out.extend(if self.is_negative { b"-" } else { b"" })?;
        if whole.is_empty() {
            out.extend(&b"0.00000"[..(1 - magnitude) as usize])?;
        } else {
            out.extend(whole)?;
            out.extend(if fraction.is_empty() { b"" } else { b"." })?;
        }
        out.extend(fraction)?;
        if is_plain { Ok(()) } else { out.extend(format!("E{magnitude:+}").as_bytes()) }
    }
}
