//! From an edited resource to the write that stores it.

use std::fmt;

use jiff::Timestamp;
use serde_json::Value;
use uuid::Uuid;

use super::resource::{Resource, ResourceKind, set_in};
use super::validate;
use crate::datastore::Write;
use crate::difference::{self, Difference, Dropped};

/// A resource that has changed and has passed validation.
#[derive(Clone, Debug, PartialEq)]
pub struct Save(Resource);

impl Resource {
    /// `None` when the edits change nothing. An error when Calico would take the result for
    /// invalid, and so for deleted.
    pub fn save(self) -> Result<Option<Save>, String> {
        if self.edited == self.stored || (!self.exists() && self.is_blank()) {
            return Ok(None);
        }
        validate::check(&self).map_err(|cause| format!("{self}: {cause}"))?;
        Ok(Some(Save(self)))
    }
}

impl Save {
    pub fn resource(&self) -> &Resource {
        &self.0
    }

    /// Those of its `spec`.
    pub fn differences(&self) -> Vec<Difference> {
        let mut all = difference::between(
            &self.0.stored["spec"],
            &self.0.edited["spec"],
            Dropped::Count,
        );
        // Calico leaves out a pool's switches that are off.
        for Difference { before, after, .. } in all
            .iter_mut()
            .filter(|_| self.0.kind == ResourceKind::IpPool)
        {
            match (&before, &after) {
                (Value::Null, Value::Bool(_)) => *before = false.into(),
                (Value::Bool(_), Value::Null) => *after = false.into(),
                _ => {}
            }
        }
        all
    }

    /// Calico refuses to update a resource that has no uid or no time of creation.
    pub fn to_write(&self, now: Timestamp) -> Write {
        let mut json = self.0.edited.clone();
        let created = now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let uid = Uuid::new_v4().to_string();
        for (field, value) in [("uid", uid), ("creationTimestamp", created)] {
            if json["metadata"][field].is_null() {
                set_in(&mut json, &["metadata", field], value.into());
            }
        }
        Write {
            value: Some(json.to_string().into()),
            ..self.0.delete()
        }
    }
}

/// With only the new values, so that a repair reads the same whatever had been put in their place.
impl fmt::Display for Save {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.exists() {
            return write!(f, "create {} {}", self.0, self.0.edited["spec"]);
        }
        write!(f, "change {}", self.0)?;
        self.differences()
            .iter()
            .try_for_each(|change| match &change.after {
                Value::Null => write!(f, " {} unset", change.path),
                after => write!(f, " {}={after}", change.path),
            })
    }
}
