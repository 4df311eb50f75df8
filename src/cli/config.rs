//! `highwater config`

use super::console::{Console, Models};
use super::exit::Exit;
use super::page::{BAD, BOLD, DIM, Page, WARN, plain};
use crate::diagnostic::Result;
use crate::ops::config::config;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  highwater config fct_orders")]
pub struct Args {
    /// The model's name
    model: String,
}

pub fn run(args: Args, console: &Console) -> Result<Exit> {
    let workspace = console.open("list", false)?;
    console.takes_no_threads();
    for warning in &workspace.project().warnings {
        console.say(Page::default().diagnostic(WARN, "warning", warning));
    }
    let model = config(&workspace, workspace.project().find_model(&args.model)?);
    console.emit(
        &Models {
            models: std::slice::from_ref(&model),
        },
        |page| {
            let rows = model.config.iter().flat_map(|entry| {
                let set = vec![
                    (BOLD, entry.name.clone()),
                    plain(entry.set.place_text()),
                    plain(entry.set.value_text()),
                ];
                let overridden = entry.overrides.iter().map(|old| {
                    vec![
                        (DIM, "  overrides".into()),
                        (DIM, old.place_text()),
                        (DIM, old.value_text()),
                    ]
                });
                std::iter::once(set).chain(overridden)
            });
            page.table("", &["NAME", "SET AT", "VALUE"], rows.collect());
            if let Some(error) = &model.error {
                page.diagnostic(BAD, "error", error);
            }
        },
    );
    Ok(Exit::fault_if(model.error.is_some()))
}
