//! `is-leader`, `leader-get` and `leader-set`.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Call;
use super::output::select;

pub fn is_leader(call: &mut Call) -> Result<Value> {
    call.args.at_most::<0>()?;
    Ok(call.is_leader().into())
}

pub fn get(call: &mut Call) -> Result<Value> {
    let [key] = call.args.at_most()?;
    let current = &call.state.app(&call.app())?.leader_settings.data;
    let settings = call
        .context
        .leader_settings
        .get_or_insert_with(|| current.clone());
    Ok(select(settings, key.as_deref()))
}

/// Takes effect at once, and stays if the hook then fails.
pub fn set(call: &mut Call) -> Result<()> {
    let changes = call.args.settings("")?;
    ensure!(
        call.is_leader(),
        "cannot write leadership settings: cannot write settings: not the leader"
    );
    call.context.leader_settings = None;
    call.state.write_leader_settings(&call.app(), &changes)
}
