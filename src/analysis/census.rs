//! How often each code of a narrow type occurs.
