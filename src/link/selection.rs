//! Selection vectors: sorted lists of the rows that pass a test.

/// Replaces `kept` with those of `0..rows` that pass `test`.
///
/// Every row is written and only the count depends on the test, since a branch on it would often be mispredicted.
#[inline(always)]
pub fn select_rows(rows: usize, kept: &mut Vec<u32>, test: impl Fn(usize) -> bool) {
    kept.resize(rows, 0);
    let places = &mut kept[..];
    let mut count = 0;
    for row in 0..rows {
        places[count] = row as u32;
        count += usize::from(test(row));
    }
    kept.truncate(count);
}
