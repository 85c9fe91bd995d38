//! The extent of encoded values. The codec has no bound on nesting and trusts sizes, so nothing
//! reaches it without passing through here.

const DEEPEST: usize = 32;
const DESCRIBED: u8 = 0x00;

/// Splits off the first value, if it is well formed.
pub(crate) fn split_value(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = skip_value(bytes, DEEPEST)?;
    Some(bytes.split_at(bytes.len() - rest.len()))
}

/// The descriptor and the value of a described value.
pub(crate) fn described(value: &[u8]) -> Option<(&[u8], &[u8])> {
    split_value(value.strip_prefix(&[DESCRIBED])?)
}

/// The bytes of a binary value.
pub(crate) fn binary(value: &[u8]) -> Option<&[u8]> {
    let (&code, rest) = value.split_first().filter(|(code, _)| matches!(code, 0xa0 | 0xb0))?;
    Some(sized(code, rest)?.0)
}

/// The bytes of a symbol.
pub(crate) fn symbol(value: &[u8]) -> Option<&[u8]> {
    let (&code, rest) = value.split_first().filter(|(code, _)| matches!(code, 0xa3 | 0xb3))?;
    Some(sized(code, rest)?.0)
}

pub(crate) fn is_map(value: &[u8]) -> bool {
    matches!(value.first(), Some(0xc1 | 0xd1))
}

/// The items of a list, or a map's keys and values in turn. The codec stops at 65,536.
pub(crate) fn items(value: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let rest = match value.split_first()? {
        (0x45, rest) => rest,
        (&code @ (0xc0 | 0xc1 | 0xd0 | 0xd1), rest) => number(code, sized(code, rest)?.0)?.1,
        _ => return None,
    };
    Some(values(rest))
}

/// Values that follow each other, up to the first that is malformed.
pub(crate) fn values(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let item;
        (item, rest) = split_value(rest)?;
        Some(item)
    })
}

/// A size or a count, which is as wide as the type's code says.
fn number(code: u8, bytes: &[u8]) -> Option<(usize, &[u8])> {
    if code & 0x10 == 0 {
        return bytes.split_first().map(|(number, rest)| (usize::from(*number), rest));
    }
    let (number, rest) = bytes.split_first_chunk()?;
    Some((u32::from_be_bytes(*number).try_into().ok()?, rest))
}

fn sized(code: u8, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (size, rest) = number(code, bytes)?;
    rest.split_at_checked(size)
}

fn skip_value(bytes: &[u8], depth: usize) -> Option<&[u8]> {
    let (code, rest, depth) = constructor(bytes, depth)?;
    skip_data(code, rest, depth)
}

fn constructor(bytes: &[u8], depth: usize) -> Option<(u8, &[u8], usize)> {
    let depth = depth.checked_sub(1)?;
    match bytes.split_first()? {
        (&DESCRIBED, rest) => constructor(skip_value(rest, depth)?, depth),
        (&code, rest) => Some((code, rest, depth)),
    }
}

fn skip_data(code: u8, bytes: &[u8], depth: usize) -> Option<&[u8]> {
    match code >> 4 {
        0x4 => Some(bytes),
        width @ 0x5..=0x9 => bytes.get(1 << (width - 0x5)..),
        0xa | 0xb => Some(sized(code, bytes)?.1),
        0xc..=0xf => {
            let (inside, rest) = sized(code, bytes)?;
            let (count, mut items) = number(code, inside)?;
            // Items of no width would cost time and memory for nothing.
            if count > items.len() {
                return None;
            }
            // The codec counts down by pairs, and would pass zero.
            if is_map(&[code]) && count % 2 == 1 {
                return None;
            }
            if code < 0xe0 {
                items = (0..count).try_fold(items, |items, _| skip_value(items, depth))?;
            } else if !items.is_empty() {
                let (code, first, depth) = constructor(items, depth)?;
                items = (0..count).try_fold(first, |items, _| skip_data(code, items, depth))?;
            }
            items.is_empty().then_some(rest)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deep_nesting_and_false_sizes_are_refused() {
        let nested = |depth: usize| [[DESCRIBED, 0x44].repeat(depth), vec![0x40]].concat();
        assert!(split_value(&nested(8)).is_some());
        assert!(split_value(&nested(100_000)).is_none());
        for bytes in [
            &[0xc0, 0][..],
            &[0xb0, 255, 255, 255, 255],
            &[0xc0, 2, 2, 0x40],
            &[0xc1, 2, 1, 0x40],
            &[0xe0, 5, 1, 0xc1, 2, 1, 0x40],
            &[0xf0, 0, 0, 0, 5, 255, 255, 255, 255, 0x40],
        ] {
            assert!(split_value(bytes).is_none(), "{bytes:x?}");
        }
    }
}
