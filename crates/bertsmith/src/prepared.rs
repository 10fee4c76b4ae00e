//! What an output folder was prepared with. The settings file says what is wanted, and this hidden record what
//! `prep` last did, so that `train` notices a difference without reading the corpus.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toolkit::{Result, files};

use crate::chain::Chain;
use crate::commands::prep;
use crate::installation::is_recipe_name;
use crate::settings::{Key, Table};
use crate::sources;

const TABLES: [Table; 4] = [Table::Clean, Table::Split, Table::Vocabulary, Table::Shards];

#[derive(Serialize, Deserialize)]
pub(crate) struct Prepared {
    /// All that shapes the shards. `None` while `prep` is under way.
    settings: Option<BTreeMap<String, Vec<String>>>,
    /// The paths of the text that was split, as settings are stored. Empty for the sample.
    pub(crate) corpus: Vec<String>,
}

/// How the shards stand to the settings.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Readiness {
    Ready,
    /// They were made with other settings, or `prep` has not ended.
    Outdated,
    /// There are shards but no record, as in a folder of release 0.2.0.
    Unrecorded,
    /// `prep` has never run.
    Missing,
}

impl Prepared {
    fn path(chain: &Chain) -> PathBuf {
        chain.folder.path.join(".prepared.json")
    }

    pub(crate) fn find(chain: &Chain) -> Result<Option<Self>> {
        files::find_json(&Self::path(chain))
    }

    /// Records that `prep` has begun. The split is still that of the `earlier` record, if there is one.
    pub(crate) fn begin(chain: &Chain, earlier: Option<Self>) -> Result<()> {
        let corpus = earlier.map_or_else(|| corpus(chain), |earlier| Ok(earlier.corpus))?;
        files::write_json(&Self::path(chain), &Self { settings: None, corpus }).map(drop)
    }

    pub(crate) fn finish(chain: &Chain) -> Result<()> {
        if readiness(chain)? == Readiness::Ready {
            return Ok(());
        }
        let record = Self { settings: Some(shaping_settings(chain)?), corpus: corpus(chain)? };
        files::write_json(&Self::path(chain), &record).map(drop)
    }
}

pub(crate) fn readiness(chain: &Chain) -> Result<Readiness> {
    Ok(match (Prepared::find(chain)?, chain.folder.has_shards()?) {
        (None, false) => Readiness::Missing,
        (None, true) => Readiness::Unrecorded,
        (Some(record), true) if record.settings == Some(shaping_settings(chain)?) => {
            Readiness::Ready
        }
        (Some(_), _) => Readiness::Outdated,
    })
}

/// Whether a setting of this key can change the shards. `model` can too, if it brings the tokenizer.
pub(crate) fn shapes_shards(key: &Key) -> bool {
    let is_own = key.table == Table::Own && ["corpus", "clean", "mixture"].contains(&&*key.name);
    is_own || (TABLES.contains(&key.table) && key.name != "threads")
}

pub(crate) fn corpus(chain: &Chain) -> Result<Vec<String>> {
    let flag = chain.catalog.flag(&Key::new(Table::Own, "corpus"));
    let listed =
        sources::listed(chain)?.into_iter().map(|source| source.path.display().to_string());
    Ok(listed.chain(chain.own("corpus")).map(|path| chain.base.stored(flag, &path)).collect())
}

fn shaping_settings(chain: &Chain) -> Result<BTreeMap<String, Vec<String>>> {
    let mut shaping = BTreeMap::new();
    let recipe = chain.own("recipe").unwrap_or("default".into());
    if is_recipe_name(&recipe) {
        // A later release may change its keys, which must not outdate the shards of a run.
        shaping.insert("recipe".into(), vec![recipe]);
    } else {
        for table in TABLES {
            let keys =
                chain.recipe[&table].keys().map(|(name, values)| (Key::new(table, name), values));
            let keys = keys.filter(|(key, _)| shapes_shards(key));
            shaping.extend(keys.map(|(key, values)| (key.to_string(), values.into())));
        }
    }
    let set = chain.settings.0.iter().filter(|(key, _)| shapes_shards(key));
    shaping.extend(set.map(|(key, value)| (key.to_string(), value.items().into())));
    let sources = sources::listed(chain)?.into_iter().map(|source| {
        format!("{} {}", source.name.display(), source.pair_task.unwrap_or_default())
    });
    shaping.insert("corpus".into(), corpus(chain)?.into_iter().chain(sources).collect());
    shaping.insert("mixture".into(), vec![sources::is_mixture(chain).to_string()]);
    let flag = chain.catalog.flag(&Key::new(Table::Shards, "tokenizer"));
    let tokenizers = [prep::given_tokenizer(chain), prep::trimmed_tokenizer(chain)];
    let tokenizers = tokenizers.map(|name| name.map(|name| chain.base.stored(flag, &name)));
    shaping.insert("tokenizer".into(), tokenizers.map(Option::unwrap_or_default).into());
    Ok(shaping)
}
