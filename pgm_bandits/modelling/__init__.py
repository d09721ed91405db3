"""How a model is written, and what the compiler makes of it: names, trees and plain arrays."""
