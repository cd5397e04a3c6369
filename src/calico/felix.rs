//! Felix's cluster-wide settings.

use serde_json::json;

use super::resource::{Fields, Resource};

const OVERRIDES: &str = "featureDetectOverride";

/// Has Felix turn transmit checksum offload off whenever it creates the VXLAN device. Some
/// virtual NICs get the inner checksum wrong, which stalls TCP while ping works.
const CHECKSUM_FEATURE: &str = "ChecksumOffloadBroken";

/// Present while that override is ours. The field also holds other people's.
const CHECKSUM_ANNOTATION: &str = "calico.charm/checksum-override";

pub fn write(felix: &mut Resource, settings: &Fields, disable_checksum_offload: bool) {
    felix.manage(settings.clone());

    let was_ours = felix.annotation(CHECKSUM_ANNOTATION).is_some();
    let before: String = felix.get(OVERRIDES).unwrap_or_default();
    let ours = format!("{CHECKSUM_FEATURE}=true");
    let mut overrides: Vec<&str> = before.split(',').filter(|at| !at.is_empty()).collect();
    let is_set = overrides
        .iter()
        .any(|at| at.trim().starts_with(CHECKSUM_FEATURE));
    match (disable_checksum_offload, is_set) {
        (true, false) => overrides.push(&ours),
        (false, _) if was_ours => overrides.retain(|at| *at != ours),
        _ => return,
    }
    felix.set(
        OVERRIDES,
        json!(Some(overrides.join(",")).filter(|text| !text.is_empty())),
    );
    felix.set_annotation(
        CHECKSUM_ANNOTATION,
        disable_checksum_offload.then_some("true"),
    );
}

pub fn uses_bpf(felix: &Resource) -> bool {
    felix.get("bpfEnabled") == Some(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calico::resource::Kind;
    use crate::calico::resource::tests::stored;

    fn on_then_off(overrides: &str) -> [String; 2] {
        let mut felix = stored(
            Kind::FelixConfiguration,
            "default",
            json!({OVERRIDES: overrides}),
        );
        [true, false].map(|disable| {
            write(&mut felix, &Fields::new(), disable);
            felix.get(OVERRIDES).unwrap_or_default()
        })
    }

    #[test]
    fn the_checksum_override_comes_and_goes_beside_an_operators() {
        assert_eq!(
            on_then_off("SNATFullyRandom=true"),
            [
                "SNATFullyRandom=true,ChecksumOffloadBroken=true",
                "SNATFullyRandom=true"
            ]
        );
        assert_eq!(
            on_then_off("ChecksumOffloadBroken=true"),
            ["ChecksumOffloadBroken=true"; 2]
        );
    }
}
