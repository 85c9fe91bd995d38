//! Numbers, with Java's promotion and arithmetic.

use std::cmp::Ordering;

#[derive(Clone, Copy)]
pub(super) enum Number {
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
}

/// Integers of smaller magnitude convert to float without rounding.
pub(super) const EXACT_IN_FLOAT: f64 = (1u64 << f32::MANTISSA_DIGITS) as f64;

/// The same type and the same bits, since `0.0` and `-0.0` divide differently.
impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        match (*self, *other) {
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Long(a), Self::Long(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Double(a), Self::Double(b)) => a.to_bits() == b.to_bits(),
            _ => false,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// Two numbers, brought to the wider of their types.
enum Promoted {
    Int(i32, i32),
    Long(i64, i64),
    Float(f32, f32),
    Double(f64, f64),
}

macro_rules! integer_arithmetic {
    ($left:ident, $operator:ident, $right:ident) => {
        match $operator {
            Operator::Add => $left.wrapping_add($right),
            Operator::Subtract => $left.wrapping_sub($right),
            Operator::Multiply => $left.wrapping_mul($right),
            Operator::Divide => $left.wrapping_div($right),
        }
    };
}

macro_rules! floating_arithmetic {
    ($left:ident, $operator:ident, $right:ident) => {
        match $operator {
            Operator::Add => $left + $right,
            Operator::Subtract => $left - $right,
            Operator::Multiply => $left * $right,
            Operator::Divide => $left / $right,
        }
    };
}

impl Number {
    /// `None` where Java would throw: for a division of integers by zero.
    pub(super) fn apply(self, operator: Operator, right: Self) -> Option<Self> {
        Some(match self.promote(right) {
            Promoted::Int(_, 0) | Promoted::Long(_, 0) if operator == Operator::Divide => {
                return None;
            }
            Promoted::Int(a, b) => Self::Int(integer_arithmetic!(a, operator, b)),
            Promoted::Long(a, b) => Self::Long(integer_arithmetic!(a, operator, b)),
            Promoted::Float(a, b) => Self::Float(floating_arithmetic!(a, operator, b)),
            Promoted::Double(a, b) => Self::Double(floating_arithmetic!(a, operator, b)),
        })
    }

    /// `None` if either is NaN.
    pub(super) fn compare(self, right: Self) -> Option<Ordering> {
        match self.promote(right) {
            Promoted::Int(a, b) => a.partial_cmp(&b),
            Promoted::Long(a, b) => a.partial_cmp(&b),
            Promoted::Float(a, b) => a.partial_cmp(&b),
            Promoted::Double(a, b) => a.partial_cmp(&b),
        }
    }

    /// The plainest number that compares with every other exactly as this one does.
    pub(super) fn simplest_to_compare(self) -> Self {
        let double = self.to_double();
        match self {
            Self::Int(_) => self,
            Self::Long(long) => i32::try_from(long).map_or(self, Self::Int),
            _ if double.abs() >= EXACT_IN_FLOAT => self,
            _ if double.fract() == 0.0 => Self::Int(double as i32),
            _ => Self::Double(double),
        }
    }

    pub(super) fn negated(self) -> Self {
        match self {
            Self::Int(value) => Self::Int(value.wrapping_neg()),
            Self::Long(value) => Self::Long(value.wrapping_neg()),
            Self::Float(value) => Self::Float(-value),
            Self::Double(value) => Self::Double(-value),
        }
    }

    pub(super) fn to_float(self) -> f32 {
        match self {
            Self::Int(value) => value as f32,
            Self::Long(value) => value as f32,
            Self::Float(value) => value,
            Self::Double(value) => value as f32,
        }
    }

    pub(super) fn to_double(self) -> f64 {
        match self {
            Self::Int(value) => value.into(),
            Self::Long(value) => value as f64,
            Self::Float(value) => value.into(),
            Self::Double(value) => value,
        }
    }

    fn promote(self, right: Self) -> Promoted {
        match (self, right) {
            (Self::Int(a), Self::Int(b)) => Promoted::Int(a, b),
            (Self::Int(a), Self::Long(b)) => Promoted::Long(a.into(), b),
            (Self::Long(a), Self::Int(b)) => Promoted::Long(a, b.into()),
            (Self::Long(a), Self::Long(b)) => Promoted::Long(a, b),
            (Self::Double(_), _) | (_, Self::Double(_)) => {
                Promoted::Double(self.to_double(), right.to_double())
            }
            (Self::Float(_), _) | (_, Self::Float(_)) => {
                Promoted::Float(self.to_float(), right.to_float())
            }
        }
    }
}
