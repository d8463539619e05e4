//! How a log was understood, for a terminal.

use std::fmt::{self, Write};

use super::style::{BOLD, DIM, RESET, YELLOW, wrap};
use crate::analysis::inspect::{Inspection, StampPrecision};
use crate::analysis::report::by_reason;
use crate::rules::NotJudged;
use crate::words;
use crate::words::{count, counted, printable};

const KEYS_SHOWN: usize = 5;
const LABEL: usize = 9;

fn labelled(out: &mut String, label: &str, text: &str) -> fmt::Result {
    writeln!(out, "{BOLD}{label:LABEL$}{RESET}{}", wrap(text, LABEL))
}

pub fn text(inspection: &Inspection) -> Result<String, fmt::Error> {
    let mut out = String::new();
    for format in &inspection.formats {
        let title = format.title.as_ref().map(|title| format!(": {title}")).unwrap_or_default();
        labelled(&mut out, "Format", &format!("{}{title}", format.name))?;
        if let (Some(stamp), Some(zone)) = (format.stamp, &format.time_zone) {
            let precision = match inspection.precision {
                StampPrecision::Seconds => "in whole seconds",
                StampPrecision::Subsecond => "to a fraction of a second",
            };
            let text =
                format!("Marks the {stamp} of the request, {precision}. One that names no zone is read as {zone}.");
            labelled(&mut out, "Stamp", &text)?;
        }
    }
    labelled(&mut out, "Client", &format!("Named by {}.", inspection.client))?;
    labelled(
        &mut out,
        "Read",
        &format!("{}, and used {}.", counted(inspection.lines, "line"), count(inspection.used)),
    )?;
    for (reason, lines) in &inspection.skipped {
        labelled(
            &mut out,
            "Skipped",
            &format!("{} ({}): {}.", counted(*lines, "line"), reason.name(), reason.explain()),
        )?;
        for example in inspection.skipped_examples.iter().filter(|example| example.reason == *reason) {
            let place = format!("{}:{}: {}", example.source, example.line, example.text);
            writeln!(out, "{:LABEL$}{DIM}{}{RESET}", "", printable(&place))?;
        }
    }
    if !inspection.fields.is_empty() {
        writeln!(out, "\n{BOLD}{:22}where the format looks for it{RESET}", "field found")?;
    }
    for (field, places) in &inspection.fields {
        let more = if places.len() > KEYS_SHOWN { ", …" } else { "" };
        let shown = places[..places.len().min(KEYS_SHOWN)].join(", ");
        writeln!(out, "{:22}{}{more}", field.name(), wrap(&shown, 22))?;
    }
    blind_spots(&mut out, &inspection.not_judged)?;
    for advice in &inspection.advice {
        writeln!(out, "\n{BOLD}To log all that the rules can use from {}{RESET}", advice.title)?;
        if let Some(note) = &advice.note {
            writeln!(out, "{}", wrap(&note.trim().replace('\n', " "), 0))?;
        }
        if let Some(config) = &advice.config {
            writeln!(out, "\n{}", config.trim_end())?;
        }
    }
    Ok(out)
}

fn blind_spots(out: &mut String, not_judged: &[NotJudged]) -> fmt::Result {
    if not_judged.is_empty() {
        return writeln!(out, "\nEvery rule can judge this log.");
    }
    writeln!(out, "\n{YELLOW}Rules that cannot judge this log{RESET}")?;
    for (reason, rules) in by_reason(not_judged) {
        writeln!(out, "  {}", wrap(&format!("{}: {reason}.", words::list(&rules)), 2))?;
    }
    Ok(())
}
