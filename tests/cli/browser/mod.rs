//! The HTML pages under a keyboard, a mouse, a phone's screen and a printer.

pub mod chromium;

use serde_json::{Value, json};

use crate::html::{failing_cluster, report};
use crate::support::*;
use chromium::{Browser, CTRL, NO_MODIFIER, SHIFT};

const NAMES: &str = "#job-table tbody button";
const FIGURES: &str = "#job-table tbody td:nth-child(4)";

fn failing_page() -> String {
    report(&failing_cluster().site("accept"), "html", 1)
}

fn focused(browser: &mut Browser) -> Value {
    browser.eval("document.activeElement.innerText")
}

fn shows_the_jobs(browser: &mut Browser) -> bool {
    let top = browser.eval("document.querySelector('#job-table').getBoundingClientRect().top");
    (0.0..400.0).contains(&top.as_f64().unwrap())
}

#[test]
fn the_keyboard_goes_through_the_table_opens_a_job_and_copies() {
    let Some(mut browser) = Browser::start() else { return };
    browser.open(&failing_page(), "");
    browser.eval("document.querySelector('select[name=host]').focus()");
    let mut stops = browser.texts("#job-table button");
    assert_eq!(stops.len(), 5 + 50);
    stops.push("Next".into());
    for stop in &stops {
        browser.press("Tab", NO_MODIFIER);
        assert_eq!(focused(&mut browser), **stop);
    }
    browser.press("Tab", SHIFT);
    assert_eq!(focused(&mut browser), stops[54]);

    browser.press("Enter", NO_MODIFIER);
    assert_has(&browser.texts("tr.details")[0], &["limit: bandwidth >= 40 GB/s"]);
    assert_eq!(browser.texts("[aria-expanded=true]"), [&*stops[54]]);
    browser.eval(
        "getSelection().selectAllChildren(document.querySelector('tr.details'));
         addEventListener('copy', () => window.copied = String(getSelection()))",
    );
    browser.press("c", CTRL);
    assert_has(browser.eval("window.copied"), &["40 GB/s"]);
    browser.press(" ", NO_MODIFIER);
    assert_eq!(browser.texts("tr.details").len(), 0);

    // The last page disables the button that led to it, and the focus must not be lost with it.
    browser.press("Tab", NO_MODIFIER);
    browser.press("Enter", NO_MODIFIER);
    assert_eq!(browser.texts("#count"), ["51 to 66 of 66"]);
    assert_eq!(focused(&mut browser), "Previous");
}

#[test]
fn a_heading_sorts_all_pages_by_value_and_the_address_keeps_the_order() {
    let Some(mut browser) = Browser::start() else { return };
    let mut run = failing_cluster();
    run.job("odd@n0.gpu0", 1, 0.9);
    run.job("odd@n1.gpu0", 1, 100.0);
    let html = report(&run.site("accept"), "html", 1);
    browser.open(&html, "");
    browser.click("button[name=figure]");
    assert_eq!(browser.texts(FIGURES)[..2], ["900 MB/s", "20 GB/s"]);
    browser.press("Enter", NO_MODIFIER);
    assert_eq!(browser.texts(FIGURES)[..2], ["100 GB/s", "48 GB/s"]);
    assert_eq!(browser.texts("[aria-sort=descending]"), ["Measured"]);
    assert_eq!(browser.eval("location.hash"), "#sort=-figure");

    browser.open(&html, "sort=name&q=pcie+node001");
    let sizes = [1, 4, 16, 64].map(|size| format!("pcie/size={size}MiB@node001.gpu3"));
    assert_eq!(browser.texts(NAMES), sizes);
}

#[test]
fn a_link_lands_on_its_jobs_and_on_no_others() {
    let Some(mut browser) = Browser::start() else { return };
    let html = failing_page();
    browser.open(&html, "");
    assert!(!shows_the_jobs(&mut browser));
    assert_eq!(browser.texts(".nodes .badge"), ["1 faulty", "1 suspect", "4 ok"]);
    assert_eq!(browser.texts(".nodes.fail a"), ["node002"]);
    browser.click(".nodes.fail a");
    eventually("the link is followed", || shows_the_jobs(&mut browser));
    let names = browser.texts(NAMES);
    assert!(names.len() == 14 && names.iter().all(|name| name.contains("node002")), "{names:?}");

    for (link, count) in [
        ("verdict=fail&suite=pcie", "1 to 4 of 4"),
        ("q=rails%40n4.nic1", "1 to 5 of 5"),
        ("verdict=error", "No job matches."),
        ("host=node00", "No job matches."),
    ] {
        browser.open(&html, link);
        assert!(shows_the_jobs(&mut browser), "{link}");
        assert_eq!(browser.texts("#count"), [count], "{link}");
    }
}

#[test]
fn without_scripts_the_page_has_all_but_the_table_of_jobs() {
    let Some(mut browser) = Browser::start() else { return };
    browser.call("Emulation.setScriptExecutionDisabled", json!({ "value": true }));
    browser.open(&failing_page(), "");
    let text = &browser.texts("main")[0];
    assert_has(text, &["1 faulty", "Failures and errors", "like its peers", "needs scripts"]);
    assert!(!text.contains("All results"), "{text}");
}

#[test]
fn the_dark_theme_is_for_the_screen_only() {
    let Some(mut browser) = Browser::start() else { return };
    browser.open(&failing_page(), "");
    let is_dark =
        "{ const { color, backgroundColor } = getComputedStyle(document.querySelector('header'));
                     parseInt(color.slice(4)) > parseInt(backgroundColor.slice(4)) }";
    for (scheme, media, dark) in
        [("light", "screen", false), ("dark", "screen", true), ("dark", "print", false)]
    {
        let features = [json!({ "name": "prefers-color-scheme", "value": scheme })];
        browser.call("Emulation.setEmulatedMedia", json!({ "media": media, "features": features }));
        assert_eq!(browser.eval(is_dark), dark, "{scheme} on {media}");
    }
}

#[test]
fn paper_has_every_serial_number_and_the_signed_sheet_says_what_is_signed() {
    let Some(mut browser) = Browser::start().filter(|_| needs_programs(&["pdftotext"])) else {
        return;
    };
    let site = failing_cluster().site("accept \"</style>");
    let mut run: Value = serde_json::from_str(&site.read("out/run.json")).unwrap();
    let (hash, mut serials) = ("0123456789abcdef".repeat(4), Vec::new());
    run["plan"]["hash"] = json!(hash);
    for (node, gpu) in (0..6).flat_map(|node| (0..4).map(move |gpu| (node, gpu))) {
        serials.push(format!("16549220{node}000{gpu}"));
        let own = &mut run["inventory"]["nodes"][node]["gpus"][gpu];
        own["serial"] = json!(serials.last());
        own["uuid"] = json!("GPU-7c1e2b1a-55aa-4f0e-9d3c-0b6f1a2c3d4e");
        own["firmware"] = json!("96.00.74.00.0D");
    }
    site.write("out/run.json", run.to_string());
    let serials: Vec<&str> = serials.iter().map(String::as_str).collect();

    browser.open(&report(&site, "html", 1), "");
    assert_eq!(browser.eval("document.querySelector('.devices').open"), false);
    assert_has(browser.print().concat(), &serials);

    browser.open(&report(&site, "checklist", 1), "");
    assert_eq!(browser.texts("details").len(), 0);
    let sheets = browser.print();
    assert_has(sheets.concat(), &serials);
    assert_eq!(sheets.concat().matches("96.00.74.00.0D").count(), 24, "the last column is whole");
    for (at, sheet) in sheets.iter().enumerate() {
        let page = format!("Page {} of {}", at + 1, sheets.len());
        assert_has(sheet, &["FAIL: accept _", "plan SHA-256 0123456789abcdef", &page]);
    }
    let signed = sheets[1..].iter().find(|sheet| sheet.contains("Accepted by")).unwrap();
    assert_has(signed, &["FAIL: 52 passed, 14 failed", "1 faulty", "accept \"</style>", &hash]);
}

#[test]
fn no_page_clips_its_text_on_a_phone() {
    let Some(mut browser) = Browser::start() else { return };
    let mut run = failing_cluster();
    run.hosts[4] = "dgx-h100-rack12-node004.cluster.example.com".into();
    let (site, stored) = (run.site("accept"), project("fixtures/170d88a/runs"));
    let mut commands = vec!["report out".to_owned()];
    let path = |name: &str| stored.join(name).display().to_string();
    commands.extend(["h200-failed", "cluster", "soak"].map(|run| format!("report {}", path(run))));
    commands.push(format!("diff {} {}", path("h200-passed"), path("h200-failed")));
    commands.extend(
        test_data("clusters/17-nodes-h100").map(|logs| format!("report {}", logs.display())),
    );
    let mut pages: Vec<String> =
        commands.iter().map(|command| site.run(&format!("{command} --format html")).out).collect();
    pages.push(report(&site, "checklist", 1));
    let history = crate::history::with_a_step(crate::history::HOSTS);
    pages.push(history.run("history nightly --format html").out);

    browser.resize(390);
    for page in &pages {
        browser.open(page, "");
        assert_eq!(browser.texts("#verdict").len(), 1, "{page}");
        let title = browser.eval("document.title");
        assert_eq!(browser.eval(include_str!("clipped.js")), json!([]), "{title}");
    }
    browser.open(&pages[0].replace("</main>", "<style>td { width: 3ch !important }</style>"), "");
    assert_ne!(browser.eval(include_str!("clipped.js")), json!([]), "the check sees a fault");
}
