//! What the charm offers to the Canonical Observability Stack.
