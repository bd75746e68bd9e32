# Settings of openapi-python-client, for scripts/generate-client.sh.
project_name_override: kernelface-client
package_name_override: kernelface_client
use_path_prefixes_for_title_model_names: false
# Without these, the generator leaves out the pictures and zips that routes return.
content_type_overrides:
  application/zip: application/octet-stream
  image/png: application/octet-stream
  image/jpeg: application/octet-stream
