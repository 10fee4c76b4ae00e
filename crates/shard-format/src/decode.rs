//! From stored arrays to a [`Row`], checking everything that later code relies on.

use crate::layout::IGNORED;
use crate::{Family, Layout, Row, Target};

type Checked<T = ()> = Result<T, String>;

/// What a row is checked against.
#[derive(Clone, Copy)]
pub(crate) struct Decoder {
    pub(crate) layout: Layout,
    pub(crate) inverted_mask: bool,
    pub(crate) vocab_size: usize,
}

impl Decoder {
    /// `arrays` holds one row of each dataset, in the order in which `Shard` opens them.
    pub(crate) fn decode(&self, arrays: &[Vec<i32>], row: &mut Row) -> Checked {
        row.sequences.clear();
        row.targets.clear();
        row.segments.clear();
        (row.next_sentence_label, row.pair_label) = (0, 0.0);
        match (self.layout.family, arrays) {
            (Family::Nvidia, [ids, segments, positions, labels, next_sentence, mask @ ..]) => {
                // MLPerf's variable-length rows have no padding and no mask.
                let length = mask.first().map_or(Ok(ids.len()), |mask| self.length(mask))?;
                self.tokens(ids, length, row)?;
                row.sequences.extend(Some(length).filter(|&length| length > 0));
                let segments =
                    segments.get(..length).ok_or("segment_ids is shorter than the row")?;
                row.segments.extend(zeros_and_ones(segments, "a segment id")?);
                row.next_sentence_label = zeros_and_ones(next_sentence, "a sentence label")?.sum();
                let slots =
                    positions.iter().zip(labels).take_while(|(position, _)| **position != 0);
                self.targets(slots.map(|(&position, &label)| (position, label)), row)
            }
            (Family::Pairs(task), [data, label]) => {
                let (ids, rest) = data.split_at(self.layout.seq_length);
                let (mask, segments) = rest.split_at(self.layout.seq_length);
                let length = self.length(mask)?;
                self.tokens(ids, length, row)?;
                row.sequences.extend(Some(length).filter(|&length| length > 0));
                row.segments.extend(zeros_and_ones(&segments[..length], "a segment id")?);
                row.pair_label = f32::from_bits(label[0] as u32);
                if task.labels().contains(&row.pair_label) {
                    Ok(())
                } else {
                    Err(format!("{} is no {} label", row.pair_label, task.name()))
                }
            }
            (_, [data, labels]) => self.cerebras(data, labels, row),
            _ => unreachable!("a shard opens the datasets of its family"),
        }
    }

    fn cerebras(&self, data: &[i32], labels: &[i32], row: &mut Row) -> Checked {
        let width = self.layout.seq_length;
        let feature = |index: usize| &data[index * width..][..width];
        let length = self.length(feature(1))?;
        self.tokens(feature(0), length, row)?;
        match self.layout.family {
            Family::CerebrasVsl => {
                sequences(&feature(2)[..length], &feature(3)[..length], &mut row.sequences)?
            }
            _ => row.sequences.extend(Some(length).filter(|&length| length > 0)),
        }
        let Some(slots) = self.layout.gathered else {
            return self
                .targets((0..).zip(labels.iter().copied()).filter(|slot| slot.1 != IGNORED), row);
        };
        let (labels, positions, used) =
            (&labels[..slots], &labels[slots..2 * slots], &labels[2 * slots..]);
        if let Some(value) = used.iter().find(|value| !(0..=1).contains(*value)) {
            return Err(format!("masked_lm_mask holds {value}, not 0 or 1"));
        }
        let slots = (0..slots).filter(|&slot| used[slot] == 1);
        self.targets(slots.map(|slot| (positions[slot], labels[slot])), row)
    }

    fn length(&self, mask: &[i32]) -> Checked<usize> {
        let (token, padding) = if self.inverted_mask { (0, 1) } else { (1, 0) };
        let length = mask.iter().filter(|&&value| value == token).count();
        if mask[length..].iter().any(|&value| value != padding) {
            return Err(format!(
                "the attention mask is not {token}s and then {padding}s \
                 (inverted_mask is {} in data_params.json)",
                self.inverted_mask
            ));
        }
        Ok(length)
    }

    fn id(&self, id: i32, what: &str) -> Checked<u32> {
        match (0..self.vocab_size).contains(&(id as usize)) {
            true => Ok(id as u32),
            false if id < 0 => Err(format!("the {what} {id} is negative")),
            false => {
                Err(format!("the {what} {id} is past the vocabulary of {} tokens", self.vocab_size))
            }
        }
    }

    fn tokens(&self, ids: &[i32], length: usize, row: &mut Row) -> Checked {
        if length > self.layout.seq_length {
            return Err(format!("{length} tokens in a row of {}", self.layout.seq_length));
        }
        // As unsigned numbers the negative ones are the largest.
        let largest = ids.iter().map(|&id| id as u32).max().unwrap_or(0);
        self.id(largest as i32, "token id")?;
        row.ids.clear();
        row.ids.extend(ids[..length].iter().map(|&id| id as u32));
        row.pad_id = ids.get(length).map_or(0, |&id| id as u32);
        Ok(())
    }

    fn targets(&self, slots: impl Iterator<Item = (i32, i32)>, row: &mut Row) -> Checked {
        for (position, label) in slots {
            let length = row.ids.len();
            if position as usize >= length {
                return Err(format!(
                    "the target position {position} is past the row's {length} tokens"
                ));
            }
            row.targets
                .push(Target { position: position as usize, label: self.id(label, "label")? });
        }
        row.targets.sort_unstable_by_key(|target| target.position);
        if let Some(pair) = row.targets.windows(2).find(|pair| pair[0].position == pair[1].position)
        {
            return Err(format!("the target position {} is listed twice", pair[0].position));
        }
        match self.layout.gathered.filter(|&slots| row.targets.len() > slots) {
            Some(slots) => Err(format!("{} targets for {slots} slots", row.targets.len())),
            None => Ok(()),
        }
    }
}

fn zeros_and_ones(values: &[i32], what: &str) -> Checked<impl Iterator<Item = u32>> {
    match values.iter().find(|value| !(0..=1).contains(*value)) {
        Some(value) => Err(format!("{what} is {value}, not 0 or 1")),
        None => Ok(values.iter().map(|&value| value as u32)),
    }
}

fn sequences(spans: &[i32], positions: &[i32], sequences: &mut Vec<usize>) -> Checked {
    let mut start = 0;
    while start < spans.len() {
        let (last, end) = (spans[start], (start + 1).saturating_add(spans[start] as usize));
        let is_consistent = end <= spans.len()
            && (spans[start..end].iter().zip(&positions[start..end]).zip(0..))
                .fold(true, |all, ((&span, &position), at)| {
                    all & (position == at) & (span == last - at)
                });
        if !is_consistent {
            return Err(format!(
                "attention_span and position_ids disagree from position {start} on"
            ));
        }
        sequences.push(end - start);
        start = end;
    }
    Ok(())
}
