"""SAC and DQN when they start from a log: each stays near a clone of the policy that wrote it."""
