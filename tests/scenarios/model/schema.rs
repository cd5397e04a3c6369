//! The options and actions that a charm declares, and Juju's checks of values against them.

use std::sync::LazyLock;

use calico_charm::flavor::Flavor;
use calico_charm::juju::Values;
use serde_json::Value;

/// What a charm's archive tells Juju.
pub struct Declared {
    pub options: Value,
    pub actions: Value,
}

impl Declared {
    pub fn by(flavor: Flavor) -> &'static Self {
        static CALICO: LazyLock<Declared> = LazyLock::new(|| {
            let config = include_str!("../../../config.yaml");
            Declared::parse(config, include_str!("../../../actions.yaml"))
        });
        static CANAL: LazyLock<Declared> = LazyLock::new(|| {
            let config = include_str!("../../../canal/config.yaml");
            Declared::parse(config, include_str!("../../../canal/actions.yaml"))
        });
        match flavor {
            Flavor::Calico => &CALICO,
            Flavor::Canal => &CANAL,
        }
    }

    fn parse(config: &str, actions: &str) -> Self {
        let config: Value = serde_yaml::from_str(config).unwrap();
        Self {
            options: config["options"].clone(),
            actions: serde_yaml::from_str(actions).unwrap(),
        }
    }
}

pub fn defaults(schema: &Value) -> Values {
    let fields = schema.as_object().into_iter().flatten();
    let with_default =
        |(name, field): (&String, &Value)| Some((name.clone(), field.get("default")?.clone()));
    fields.filter_map(with_default).collect()
}

/// Refuses an unknown name and a value of the wrong type, as the client does. Null resets.
pub fn assign(values: &mut Values, schema: &Value, changes: &Value) {
    for (name, value) in changes.as_object().expect("a map of values") {
        let fits = match schema[name]["type"].as_str() {
            Some("string") => value.is_string(),
            Some("int" | "integer") => value.is_i64(),
            Some("boolean") => value.is_boolean(),
            _ => panic!("Juju refuses the unknown name {name}"),
        };
        assert!(fits || value.is_null(), "Juju refuses {name}={value}");
        match (value, schema[name].get("default")) {
            (Value::Null, None) => values.remove(name),
            (Value::Null, Some(value)) | (value, _) => values.insert(name.clone(), value.clone()),
        };
    }
}
