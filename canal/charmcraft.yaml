# For publishing to Charmhub. Run in this folder: `CHARMCRAFT_EXPERIMENTAL_MONOREPO=1 charmcraft pack`.
# The variable lets the build see the sources above it.
# The name, options and actions come from metadata.yaml, config.yaml and actions.yaml.
type: charm

platforms:
  ubuntu@22.04:amd64:
  ubuntu@22.04:arm64:
  ubuntu@24.04:amd64:
  ubuntu@24.04:arm64:

parts:
  canal:
    # The rust plugin runs `cargo install`, which cannot link the last crate alone statically.
    plugin: nil
    source: ..
    build-packages: [build-essential]
    build-snaps: [rustup]
    # hooks/ is left out: Juju ignores it beside dispatch, and charmcraft would turn its links into copies.
    override-build: |
      rustup toolchain install stable --profile minimal --no-self-update
      rustup run stable cargo rustc --release --locked --package calico-charm --bin calico-charm \
        -- -Ctarget-feature=+crt-static
      install -D target/release/calico-charm "$CRAFT_PART_INSTALL/bin/calico-charm"
      install dispatch "$CRAFT_PART_INSTALL"
      install -m 644 LICENSE README.md "$CRAFT_PART_INSTALL"
