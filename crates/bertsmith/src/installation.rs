//! Where the tools, the recipes, the samples and the manual are: in a wheel, an archive or a checkout.

use std::path::{Path, PathBuf};

use toolkit::{Error, Result, closest, files};

const RECIPES: &str = "tools/recipes";

fn programs() -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.parent()?.into())
}

/// The tool that was installed with this command, in a folder that need not be on the `PATH`.
pub(crate) fn program(name: &str) -> PathBuf {
    programs().map(|dir| dir.join(name)).filter(|path| path.is_file()).unwrap_or(name.into())
}

/// One of the project's files, by its path in a checkout.
pub(crate) fn file(path: &str) -> PathBuf {
    let prefix = programs().and_then(|dir| Some(dir.parent()?.to_owned())).unwrap_or_default();
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap_or(&prefix);
    let in_wheel = prefix.join("share/bertsmith");
    let root = [&in_wheel, &prefix, checkout].into_iter().find(|root| root.join(RECIPES).is_dir());
    root.unwrap_or(&in_wheel).join(path)
}

/// Whether `recipe=` names one of our recipes rather than a file.
pub(crate) fn is_recipe_name(recipe: &str) -> bool {
    recipe.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
}

pub(crate) fn recipe_names() -> Result<Vec<String>> {
    let paths = files::list(&file(RECIPES))?;
    Ok(paths.iter().filter_map(|path| Some(path.file_stem()?.to_str()?.into())).collect())
}

pub(crate) fn recipe(name: &str) -> Result<PathBuf> {
    let names = recipe_names()?;
    if names.iter().any(|known| known == name) {
        return Ok(file(RECIPES).join(name).with_extension("toml"));
    }
    let help = match closest(name, names.iter().map(String::as_str)) {
        Some(near) => format!("did you mean recipe={near}?"),
        None => format!("the recipes are {}; a file of your own is ./{name}", names.join(", ")),
    };
    Err(Error::new(format!("there is no recipe \"{name}\"")).help(help))
}
