"""The names under which the first release offered what now lives elsewhere. Nothing in the library imports these."""
