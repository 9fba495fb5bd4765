"""Small rendered photos with exact labels, from real and generated layouts, on which the photo models are trained."""
