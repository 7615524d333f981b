terraform {
  required_version = ">= 1.9"

  required_providers {
    aws    = { source = "hashicorp/aws", version = "~> 6.46" }
    random = { source = "hashicorp/random", version = "~> 3.9" }
  }
}

provider "aws" {
  region = var.region

  default_tags {
    tags = { spaceport = var.name }
  }
}

data "aws_partition" "this" {}

data "aws_caller_identity" "this" {}

locals {
  arn = "arn:${data.aws_partition.this.partition}"
}
