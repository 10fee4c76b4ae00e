//! A worksheet of an `.xlsx` file. It is turned into CSV, so that its header is found as a table's is.

use std::fs::File;
use std::io::{BufReader, Cursor};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use calamine::{Data, Reader, SheetType, SheetVisible, Xlsx, XlsxError};
use toolkit::{At, Error, Result};

use crate::Reading;
use crate::lines::Lines;

/// A sheet is held in memory, and a small file can repeat one long text in every cell.
const MAX_BYTES: usize = 1 << 30;

type Workbook = Xlsx<BufReader<File>>;
/// The cells that are not empty: each one's row and column from 0, and its text.
type Cells = Vec<((u32, u32), String)>;

/// The sheet of this name, or else the only one that is visible and not empty.
pub(crate) fn open(path: &Path, sheet: Option<&str>) -> Result<Lines> {
    let file = BufReader::new(File::open(path).at(path)?);
    let mut workbook = guarded(path, || Workbook::new(file))?;
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|found| found.typ == SheetType::WorkSheet);
    let names = Vec::from_iter(sheets.iter().map(|found| found.name.as_str())).join(", ");
    sheets.retain(|found| match sheet {
        Some(name) => super::is_same_name(name, &found.name),
        None => found.visible == SheetVisible::Visible,
    });
    let choose = |cause: &str| {
        Error::at(path, format!("{cause}; its sheets are: {names}")).help("choose one with --sheet")
    };
    if let (Some(name), []) = (sheet, &sheets[..]) {
        return Err(choose(&format!("has no sheet \"{name}\"")));
    }
    let mut chosen = Cells::new();
    for found in &sheets {
        let cells = guarded(path, || cells_of(&mut workbook, &found.name))?
            .ok_or_else(|| too_large(path))?;
        if !cells.is_empty() && !std::mem::replace(&mut chosen, cells).is_empty() {
            return Err(choose("more than one sheet has data"));
        }
    }
    let csv = Box::new(Cursor::new(as_csv(chosen, path)?));
    Ok(Lines::new(path, csv, &Reading::default())?.numbered_by_row())
}

/// `None` past the limit.
fn cells_of(workbook: &mut Workbook, sheet: &str) -> Result<Option<Cells>, XlsxError> {
    let mut reader = workbook.worksheet_cells_reader(sheet)?;
    let (mut cells, mut bytes) = (Cells::new(), 0);
    while let Some(cell) = reader.next_cell()? {
        let text = match Data::from(cell.get_value().clone()) {
            Data::DateTime(time) if !time.is_duration() => match time.to_ymd_hms_milli() {
                (year, month, day, 0, 0, 0, _) => format!("{year}-{month:02}-{day:02}"),
                (year, month, day, hour, minute, second, _) => {
                    format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
                }
            },
            other => other.to_string(),
        };
        if !text.is_empty() {
            bytes += text.len() + size_of::<((u32, u32), String)>();
            if bytes > MAX_BYTES {
                return Ok(None);
            }
            cells.push((cell.get_position(), text));
        }
    }
    Ok(Some(cells))
}

/// A row of CSV for each row of the sheet, without the empty columns at its sides.
fn as_csv(mut cells: Cells, path: &Path) -> Result<Vec<u8>> {
    cells.sort_by_key(|(place, _)| *place);
    let columns = || cells.iter().map(|&((_, column), _)| column as usize);
    let first = columns().min().unwrap_or(0);
    let width = columns().max().map_or(0, |last| last + 1 - first);
    let rows = cells.last().map_or(0, |&((row, _), _)| u64::from(row) + 1);
    if rows.saturating_mul(width as u64) > MAX_BYTES as u64 {
        return Err(too_large(path));
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut cells = cells.iter().peekable();
    for row in 0..rows {
        let mut record = vec![""; width];
        while let Some(((_, column), text)) = cells.next_if(|((at, _), _)| u64::from(*at) == row) {
            record[*column as usize - first] = text;
        }
        writer.write_record(record).at(path)?;
    }
    writer.into_inner().at(path)
}

fn too_large(path: &Path) -> Error {
    Error::at(path, format!("a sheet is larger than the limit of {} GiB", MAX_BYTES >> 30))
        .help("delete any stray cells far from the table, or save it as CSV")
}

/// `calamine` may panic on a damaged file.
fn guarded<T>(path: &Path, read: impl FnOnce() -> Result<T, XlsxError>) -> Result<T> {
    let damaged = |_| Err(XlsxError::Unexpected("its data is inconsistent"));
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(damaged).map_err(|error| {
        Error::at(path, format!("cannot be read as .xlsx: {error}"))
            .help("save it again as .xlsx, without a password, or as CSV")
    })
}
