//! How a session reaches whoever waits for it.

pub trait Observer {
    fn is_interrupted(&self) -> bool {
        false
    }

    /// Something that a person should read now.
    fn notice(&self, _text: &str) {}
}
