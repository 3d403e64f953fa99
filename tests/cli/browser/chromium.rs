//! Drives Chromium over its DevTools pipe, which carries JSON messages that each end in a zero byte.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

/// Only keeps a broken test from hanging.
const TIMEOUT: Duration = Duration::from_secs(120);
/// Chromium reads from descriptor 3 and writes to 4.
const START: &str = r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null"#;

/// The modifier keys, as DevTools numbers them.
pub const NO_MODIFIER: u8 = 0;
pub const CTRL: u8 = 2;
pub const SHIFT: u8 = 8;

/// One tab. An uncaught error in its page fails the test.
pub struct Browser {
    chromium: Child,
    messages: Receiver<Value>,
    session: Option<String>,
    last_id: u64,
    site: Site,
}

impl Browser {
    /// `None` if there is no Chromium.
    pub fn start() -> Option<Self> {
        if !needs_programs(&["chromium"]) {
            return None;
        }
        let site = Site::new();
        let mut chromium = Command::new("sh")
            .args(["-c", START, "sh", "--remote-debugging-pipe"])
            .args(chromium_flags(&site))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (output, (sender, messages)) = (chromium.stdout.take().unwrap(), channel());
        std::thread::spawn(move || {
            let mut all = BufReader::new(output).split(0).map_while(Result::ok);
            all.try_for_each(|message| sender.send(serde_json::from_slice(&message).unwrap()))
        });
        let mut browser = Self { chromium, messages, session: None, last_id: 0, site };
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let wanted = json!({ "targetId": tab["targetId"], "flatten": true });
        let attached = browser.call("Target.attachToTarget", wanted);
        browser.session = attached["sessionId"].as_str().map(String::from);
        browser.call("Runtime.enable", json!({}));
        browser.call("Emulation.setFocusEmulationEnabled", json!({ "enabled": true }));
        browser.resize(1200);
        Some(browser)
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({ "id": self.last_id, "method": method, "params": params });
        if let Some(session) = &self.session {
            request["sessionId"] = json!(session);
        }
        write!(self.chromium.stdin.as_mut().unwrap(), "{request}\0").unwrap();
        loop {
            let mut message = self.messages.recv_timeout(TIMEOUT).expect(method);
            assert_ne!(message["method"], "Runtime.exceptionThrown", "{message}");
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
        }
    }

    /// The value of a JavaScript expression in the page.
    pub fn eval(&mut self, expression: &str) -> Value {
        let asked = json!({ "expression": expression, "returnByValue": true });
        let mut answer = self.call("Runtime.evaluate", asked);
        assert!(answer["exceptionDetails"].is_null(), "{answer}");
        answer["result"]["value"].take()
    }

    /// The visible text of each element that `selector` matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        serde_json::from_value(self.eval(&format!("{all}.map(own => own.innerText.trim())")))
            .unwrap()
    }

    /// Loads `html` afresh, with `fragment` after the `#` of its address.
    pub fn open(&mut self, html: &str, fragment: &str) {
        let name = format!("{}.html", self.last_id);
        self.site.write(&name, html);
        let url = format!("file://{}#{fragment}", self.site.path(&name).display());
        self.call("Page.navigate", json!({ "url": url }));
        let is_loaded =
            format!("location.pathname.endsWith('/{name}') && document.readyState == 'complete'");
        eventually("the page loads", || self.eval(&is_loaded) == true);
    }

    pub fn resize(&mut self, width: u32) {
        let size =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    /// Presses and releases a key, as a keyboard does.
    pub fn press(&mut self, key: &str, modifiers: u8) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            " " => (32, " "),
            letter => (letter.to_uppercase().as_bytes()[0], ""),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({
                "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text,
                "modifiers": modifiers,
            });
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// Clicks with the mouse on the first element that `selector` matches.
    pub fn click(&mut self, selector: &str) {
        let middle = self.eval(&format!(
            "{{ const target = document.querySelector({});
                target.scrollIntoView({{ block: 'center' }});
                const box = target.getBoundingClientRect();
                [box.x + box.width / 2, box.y + box.height / 2] }}",
            json!(selector)
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({
                "type": kind, "x": middle[0], "y": middle[1], "button": "left", "clickCount": 1,
            });
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// The text of each sheet of the page, printed on A4. It needs `pdftotext`.
    pub fn print(&mut self) -> Vec<String> {
        let pdf = self.call("Page.printToPDF", json!({ "paperWidth": 8.27, "paperHeight": 11.69 }));
        self.site.write("printed", pdf["data"].as_str().unwrap());
        let read = "sh -c 'base64 -d printed > printed.pdf && pdftotext -raw printed.pdf -'";
        let output = self.site.program(read).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout).unwrap();
        text.split_terminator('\u{c}').map(|sheet| sheet.replace('\n', " ")).collect()
    }
}

impl Drop for Browser {
    /// Chromium ends when its pipe closes, which `wait` sees to.
    fn drop(&mut self) {
        let _ = self.chromium.wait();
    }
}

/// For a Chromium without a window, whose profile is in `site`.
pub fn chromium_flags(site: &Site) -> Vec<String> {
    let mut flags = vec!["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"];
    flags.extend([
        "--disable-sync",
        "--disable-background-networking",
        "--disable-component-update",
    ]);
    flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    let profile = format!("--user-data-dir={}", site.path("profile").display());
    flags.into_iter().map(String::from).chain([profile]).collect()
}
