variable "charm_name" {
  description = "The name under which you publish this charm on Charmhub. It has no default, since calico and canal there are Canonical's."
  type        = string
  nullable    = false

  validation {
    condition     = !contains(["", "calico", "canal"], trimprefix(lower(trimspace(var.charm_name)), "ch:"))
    error_message = "On Charmhub, calico and canal are Canonical's charms. Give the name under which you publish this one."
  }
}

variable "app_name" {
  description = "The application's name in the model."
  type        = string
  default     = "calico"
  nullable    = false
}

variable "model" {
  description = "The model: its UUID, OWNER/NAME, or the name of a model of admin's."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^([^/]+/)?[^/]+$", var.model))
    error_message = "Give the model's UUID, OWNER/NAME or NAME."
  }
}

variable "channel" {
  description = "The channel to deploy from."
  type        = string
  default     = "latest/stable"
}

variable "revision" {
  description = "The charm's revision. By default the channel's latest."
  type        = number
  default     = null
}

variable "base" {
  description = "The base of the cluster's machines."
  type        = string
  default     = "ubuntu@22.04"
}

variable "config" {
  description = "The charm's options."
  type        = map(string)
  default     = {}
  nullable    = false
}
