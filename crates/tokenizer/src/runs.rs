//! The first, fast cut of a text: at ASCII white space and punctuation.
//!
//! BERT's normalizer never acts across such a byte, so each run can be encoded and cached alone.

const WINDOW: usize = 64;

fn is_space(byte: u8) -> bool {
    (byte == b' ') | (byte == b'\t') | (byte == b'\r')
}

/// Written without branches so that it is vectorized.
fn is_single(byte: u8) -> bool {
    let is_letter = (byte | 0x20).wrapping_sub(b'a') < 26;
    let is_digit = byte.wrapping_sub(b'0') < 10;
    ((byte.wrapping_sub(b'!') < 94) & !is_letter & !is_digit) | (byte == b'\n')
}

/// Whether a run cannot go on across this byte.
pub(crate) fn ends_run(byte: u8) -> bool {
    is_single(byte) || is_space(byte)
}

/// Bit `i` is `test(window[i])`.
#[inline(always)]
fn bits(window: &[u8; WINDOW], test: impl Fn(u8) -> bool) -> u64 {
    let mut flags = [0; WINDOW];
    for (flag, &byte) in flags.iter_mut().zip(window) {
        *flag = u8::from(test(byte));
    }
    // The product gathers the low bit of each of eight bytes into the top byte.
    let gather = |eight| u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rfold(0, |bits, &eight| bits << 8 | gather(eight))
}

/// Calls `visit(start, length)` for each run: a line feed, an ASCII punctuation mark, or
/// whatever lies between those and spaces.
#[inline(always)]
pub(crate) fn for_each(text: &[u8], mut visit: impl FnMut(usize, usize)) {
    let (mut base, mut last) = (0, [b' '; WINDOW]);
    while base < text.len() {
        let rest = &text[base..];
        let window = rest.first_chunk().unwrap_or_else(|| {
            last.fill(b' ');
            last[..rest.len()].copy_from_slice(rest);
            &last
        });
        let single = bits(window, is_single);
        let word = !(single | bits(window, is_space));
        if word == u64::MAX {
            let length = rest.iter().take_while(|&&b| !ends_run(b)).count();
            visit(base, length);
            base += length;
            continue;
        }
        // A word that touches the end may go on, so the next window starts with it.
        let unfinished = word.leading_ones();
        let mut starts = (single | (word & !(word << 1))) & (u64::MAX >> unfinished);
        let mut ends = single | (word & !(word >> 1));
        while starts != 0 {
            let (start, end) = (starts.trailing_zeros() as usize, ends.trailing_zeros() as usize);
            visit(base + start, end + 1 - start);
            starts &= starts - 1;
            ends &= ends - 1;
        }
        base += WINDOW - unfinished as usize;
    }
}

/// Calls `visit` with the place of each space and line feed, where other pipelines may be cut.
#[inline(always)]
pub(crate) fn for_each_gap<E>(
    text: &[u8],
    mut visit: impl FnMut(usize) -> Result<(), E>,
) -> Result<(), E> {
    let (windows, rest) = text.as_chunks();
    let mut last = [0; WINDOW];
    last[..rest.len()].copy_from_slice(rest);
    for (index, window) in windows.iter().chain([&last]).enumerate() {
        let mut gaps = bits(window, |byte| (byte == b' ') | (byte == b'\n'));
        while gaps != 0 {
            visit(index * WINDOW + gaps.trailing_zeros() as usize)?;
            gaps &= gaps - 1;
        }
    }
    Ok(())
}
