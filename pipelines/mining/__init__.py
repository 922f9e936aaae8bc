"""The stages that all sources share: cleaning, filtering, PII masking, splitting and writing pairs."""
