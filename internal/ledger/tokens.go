package ledger

// TokenPrefix begins the records of the API's tokens. A backup leaves them out: it
// would bring back those revoked since, and let its holder pose as a member to their bearers.
const TokenPrefix = "tokens/"
