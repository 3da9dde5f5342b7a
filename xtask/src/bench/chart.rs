//! The comparisons with peers, as bars.
//!
//! The picture has a background of its own, so it stays readable on a page whose theme is not the
//! browser's.

use super::programs::Program;
use super::report::{Report, Row, Side, thousands};

const WIDTH: usize = 720;
const LINE: usize = 22;
const BARS_FROM: usize = 215;
const LONGEST_BAR: f64 = 405.0;
const STYLE: &str = "text{font:13px system-ui,sans-serif;fill:#1f2328}.title{font-weight:600}\
    .page{fill:#fff}.ours{fill:#0969da}.peer{fill:#8c959f}\
    @media(prefers-color-scheme:dark){text{fill:#e6edf3}\
    .page{fill:#0d1117}.ours{fill:#4493f8}.peer{fill:#6e7681}}";

pub(super) fn draw(report: &Report) -> String {
    let has_peer = |row: &&Row| row.sides.iter().any(|side| Program::of(*side).is_some());
    let (mut body, mut y) = (String::new(), 0);
    for row in report.rows.iter().filter(has_peer) {
        let better = if row.unit.rate(1.0).is_some() { "longer" } else { "shorter" };
        let title = row.title.replace('`', "");
        y += LINE + LINE / 2;
        body +=
            &format!("<text class='title' x='12' y='{y}'>{title} ({better} is better)</text>\n");

        let length = |median| row.unit.rate(median).unwrap_or(median);
        let medians = row.sides.iter().filter_map(|side| Some((*side, row.median(*side)?)));
        let longest = medians.clone().map(|(_, median)| length(median)).fold(0.0, f64::max);
        for (side, median) in medians {
            y += LINE;
            let class = if side == Side::Dogwatch { "ours" } else { "peer" };
            let width = (LONGEST_BAR * length(median) / longest).ceil() as usize;
            let label = match row.unit.rate(median) {
                Some(rate) => format!("{}/s", thousands(rate as u64)),
                None => row.unit.show(median),
            };
            let (name_x, label_x, top) = (BARS_FROM - 8, BARS_FROM + width + 6, y - 13);
            body += &format!(
                "<text x='{name_x}' y='{y}' text-anchor='end'>{side}</text>\
                 <rect class='{class}' x='{BARS_FROM}' y='{top}' width='{width}' height='16'/>\
                 <text x='{label_x}' y='{y}'>{label}</text>\n"
            );
        }
    }
    let height = y + LINE;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' \
         viewBox='0 0 {WIDTH} {height}' role='img'>\n\
         <title>Dogwatch beside its peers</title>\n<style>{STYLE}</style>\n\
         <rect class='page' width='100%' height='100%' rx='6'/>\n{body}</svg>\n"
    )
}
