"""The blend: ISDSRec, follower counts and popularity, reranked by a small model."""
