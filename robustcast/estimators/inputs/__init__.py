"""Users' arrays, frames and files as the arrays that the core takes."""
