//! A job's key: its suite, its axes and its place. It prints as `hbm/op=read,size=1GiB@n0.gpu3`.

use std::borrow::{Borrow, Cow};
use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::hostlist;
use super::inventory::Inventory;
use super::place::{Component, NodePart, Place};
use super::value::Text;

/// Two are equal if they print the same, and a map of them can be searched with that text.
#[derive(Clone)]
pub struct JobId(Arc<JobKey>);

/// A run may hold a million of these, so the suite and the axes are kept as ranges of the text.
#[derive(Clone)]
struct JobKey {
    text: Text,
    suite_end: u32,
    /// Where the name and the value of each axis end.
    axis_ends: Arc<[[u32; 2]]>,
    place: Place,
}

/// One axis of a matrix, with the job's value as the id shows it: `size` and `1GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AxisValue<'a> {
    pub name: &'a str,
    pub value: &'a str,
}

impl JobId {
    pub fn new<'a>(
        suite: &str,
        axes: impl IntoIterator<Item = AxisValue<'a>>,
        place: Place,
    ) -> Self {
        let (mut text, mut axis_ends) = (suite.to_owned(), Vec::new());
        for AxisValue { name, value } in axes {
            text.extend([if axis_ends.is_empty() { "/" } else { "," }, name]);
            let name_end = text.len() as u32;
            text.extend(["=", value]);
            axis_ends.push([name_end, text.len() as u32]);
        }
        write!(text, "@{place}").expect("a string takes any text");
        let (text, suite_end, axis_ends) = (text.into(), suite.len() as u32, axis_ends.into());
        Self(Arc::new(JobKey { text, suite_end, axis_ends, place }))
    }

    /// The same test at another place. A follow-up's number is dropped.
    pub fn at(&self, place: Place) -> Self {
        Self::new(self.suite(), self.axes(), place)
    }

    /// The id of the run's follow-up job with this number: `rails@n0+n1#3`.
    pub fn numbered(&self, number: usize) -> Self {
        let text = format!("{}@{}#{number}", self.test(), self.place()).into();
        Self(Arc::new(JobKey { text, ..JobKey::clone(&self.0) }))
    }

    pub fn text(&self) -> Text {
        self.0.text.clone()
    }

    /// As people read it: `net@gpu04+gpu05` for `net@n3+n4`. With one node, it stays as it is.
    pub fn with_hosts(&self, inventory: &Inventory) -> Text {
        let parts = self.place().parts();
        if inventory.nodes.len() < 2 || parts.is_empty() {
            return self.text();
        }
        let name = |part: &NodePart| match (inventory.nodes.get(part.node as usize), part.component)
        {
            (Some(node), Component::WholeNode) => node.host.clone(),
            (Some(node), component) => format!("{}.{component}", node.host),
            (None, _) => part.to_string(),
        };
        // Whole nodes make one host list, and so do the devices of one node.
        let share_a_list = |a: &NodePart, b: &NodePart| {
            let are_nodes = [a, b].iter().all(|part| part.component == Component::WholeNode);
            parts.len() > 2 && (are_nodes || a.node == b.node)
        };
        let list = |parts: &[NodePart]| hostlist::compress(&Vec::from_iter(parts.iter().map(name)));
        let place = Vec::from_iter(parts.chunk_by(share_a_list).map(list)).join("+");
        format!("{}@{place}", self.test()).into()
    }

    pub fn suite(&self) -> &str {
        &self[..self.0.suite_end as usize]
    }

    /// In the order in which the plan declares them.
    pub fn axes(&self) -> impl Iterator<Item = AxisValue<'_>> + Clone {
        let mut previous_end = self.0.suite_end as usize;
        self.0.axis_ends.iter().map(move |ends| {
            let [name_end, value_end] = ends.map(|end| end as usize);
            // One character of punctuation comes before each name and each value.
            let (name, value) = (&self[previous_end + 1..name_end], &self[name_end + 1..value_end]);
            previous_end = value_end;
            AxisValue { name, value }
        })
    }

    /// Its axes other than `size`, which the jobs of one sweep have in common.
    pub fn axes_but_size(&self) -> Vec<AxisValue<'_>> {
        self.axes().filter(|axis| axis.name != "size").collect()
    }

    pub fn has_size_axis(&self) -> bool {
        self.axes().any(|axis| axis.name == "size")
    }

    /// The suite and the axes, which the same job at other places shares: `hbm/op=read,size=1GiB`.
    pub fn test(&self) -> &str {
        let end = self.0.axis_ends.last().map_or(self.0.suite_end, |[_, value_end]| *value_end);
        &self[..end as usize]
    }

    pub fn place(&self) -> &Place {
        &self.0.place
    }

    /// Saves memory where it has the same place or the same shape of axes as `other`.
    pub(super) fn share_with(&mut self, other: &Self) {
        let Some(key) = Arc::get_mut(&mut self.0) else { return };
        if key.place == other.0.place {
            key.place = other.0.place.clone();
        }
        if key.axis_ends == other.0.axis_ends {
            key.axis_ends = other.0.axis_ends.clone();
        }
    }

    /// A stored run holds only the text, so its reader has to find the key again. Nothing else
    /// takes an id apart. Any text is accepted, and prints as it was stored.
    fn from_stored(text: &str) -> Self {
        let (test, place) = text.rsplit_once('@').unwrap_or((text, ""));
        let place_without_number = place.split_once('#').map_or(place, |(place, _)| place);

        // A suite may hold a slash and a value a comma, so an axis begins only at `name=`.
        let (mut suite_end, mut axis_ends) = (test.len(), Vec::<[u32; 2]>::new());
        for (start, separator) in test.match_indices(['/', ',']) {
            let rest = &test[start + 1..];
            let name_length = rest.find(['=', '/', ',', ' ']).unwrap_or(0);
            let is_axis = name_length > 0 && rest[name_length..].starts_with('=');
            match (separator, axis_ends.last_mut()) {
                ("/", None) if is_axis => suite_end = start,
                (",", Some([_, value_end])) if is_axis => *value_end = start as u32,
                _ => continue,
            }
            axis_ends.push([(start + 1 + name_length) as u32, test.len() as u32]);
        }
        Self(Arc::new(JobKey {
            text: text.into(),
            suite_end: suite_end as u32,
            axis_ends: axis_ends.into(),
            place: stored_place(place_without_number),
        }))
    }
}

fn stored_place(text: &str) -> Place {
    if let Some(parts) = text.split('+').map(stored_part).collect() {
        Place::Parts(parts)
    } else if let Some(rail) = number_after("rail", text) {
        Place::Rail(rail)
    } else if text == "cluster" {
        Place::Cluster
    } else {
        Place::Unplaced(text.into())
    }
}

fn stored_part(text: &str) -> Option<NodePart> {
    let (node, component) = text.split_once('.').unwrap_or((text, ""));
    let component = match component {
        "" => Component::WholeNode,
        "gpus" => Component::AllGpus,
        "nics" => Component::AllNics,
        numbered => (number_after("gpu", numbered).map(Component::Gpu))
            .or_else(|| number_after("nic", numbered).map(Component::Nic))
            .or_else(|| number_after("numa", numbered).map(Component::Numa))
            .or_else(|| number_after("rail", numbered).map(Component::Rail))?,
    };
    Some(NodePart { node: number_after("n", node)?, component })
}

fn number_after(prefix: &str, text: &str) -> Option<u32> {
    text.strip_prefix(prefix)?.parse().ok()
}

impl Default for JobId {
    fn default() -> Self {
        Self::from_stored("")
    }
}

/// For tests, which write an id as it prints.
#[cfg(test)]
impl From<&str> for JobId {
    fn from(text: &str) -> Self {
        Self::from_stored(text)
    }
}

#[cfg(test)]
impl From<String> for JobId {
    fn from(text: String) -> Self {
        Self::from_stored(&text)
    }
}

impl Deref for JobId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0.text
    }
}

impl Borrow<str> for JobId {
    fn borrow(&self) -> &str {
        self
    }
}

impl PartialEq for JobId {
    fn eq(&self, other: &Self) -> bool {
        self.0.text == other.0.text
    }
}

impl Eq for JobId {}

impl Hash for JobId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.text.hash(state);
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl fmt::Debug for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0.text)
    }
}

impl Serialize for JobId {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for JobId {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self::from_stored(&String::deserialize(from)?))
    }
}

impl JsonSchema for JobId {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_place() -> impl Strategy<Value = Place> {
        let component = prop_oneof![
            Just(Component::WholeNode),
            Just(Component::AllGpus),
            Just(Component::AllNics),
            any::<u32>().prop_map(Component::Gpu),
            any::<u32>().prop_map(Component::Nic),
            any::<u32>().prop_map(Component::Numa),
            any::<u32>().prop_map(Component::Rail),
        ];
        let part =
            (0..5000u32, component).prop_map(|(node, component)| NodePart { node, component });
        prop_oneof![
            prop::collection::vec(part, 1..4).prop_map(Place::of),
            (0..8u32).prop_map(Place::Rail),
            Just(Place::Cluster),
            Just(Place::Unplaced("node-pairs".into())),
        ]
    }

    #[test]
    fn a_key_prints_as_its_id() {
        let axes =
            [("op", "read"), ("size", "1GiB")].map(|(name, value)| AxisValue { name, value });
        let gpu = NodePart { node: 0, component: Component::Gpu(3) };
        let id = JobId::new("hbm", axes, Place::of([gpu]));
        assert_eq!(&*id, "hbm/op=read,size=1GiB@n0.gpu3");
        assert_eq!(id.test(), "hbm/op=read,size=1GiB");
        assert_eq!(&*id.numbered(1).numbered(2), "hbm/op=read,size=1GiB@n0.gpu3#2");
        assert_eq!(&*JobId::new("ring", [], Place::Cluster), "ring@cluster");
    }

    #[test]
    fn people_read_the_names_of_the_hosts() {
        let named = |id: &str, nodes| JobId::from(id).with_hosts(&Inventory::sample(nodes, 1));
        assert_eq!(&*named("net@n3+n0", 4), "net@node3+node0");
        assert_eq!(&*named("rail/op=a@n1.nic2+n2.nic2", 4), "rail/op=a@node1.nic2+node2.nic2");
        assert_eq!(&*named("ring@n0+n1+n2", 4), "ring@node[0-2]");
        assert_eq!(&*named("a@n0.gpu0+n0.gpu1+n2.gpu4", 4), "a@node0.gpu[0-1]+node2.gpu4");
        assert_eq!(&*named("ring@cluster", 4), "ring@cluster");
        assert_eq!(&*named("hbm@n0.gpu0", 1), "hbm@n0.gpu0");
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn a_stored_id_gives_its_key_back(
            suite in "[a-zé/,@#. ]{1,8}",
            axes in prop::collection::vec(("[a-z_]{1,6}", "[a-z0-9é/,@#+ ]{0,8}"), 0..4),
            place in any_place(),
            number in prop::option::of(1..2000usize),
        ) {
            let axes: Vec<_> = axes.iter().map(|(name, value)| AxisValue { name, value }).collect();
            let id = JobId::new(&suite, axes.clone(), place.clone());
            let id = number.map_or(id.clone(), |number| id.numbered(number));
            let stored: JobId = serde_json::from_value(serde_json::json!(id)).unwrap();
            prop_assert_eq!(&stored, &id);
            prop_assert_eq!(stored.suite(), suite);
            prop_assert_eq!(stored.axes().collect::<Vec<_>>(), axes);
            prop_assert_eq!(stored.place(), &place);
        }

        #[test]
        fn any_stored_text_prints_as_it_was(text in "[an0é/,=@#+. ]{0,16}") {
            let id = JobId::from_stored(&text);
            prop_assert_eq!(&*id, &*text);
            prop_assert!(text.starts_with(id.test()));
            prop_assert!(id.axes().all(|axis| !axis.name.is_empty()));
        }
    }
}
